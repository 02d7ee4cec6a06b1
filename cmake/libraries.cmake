# Finds every library and lists it in ROWCAST_LIBRARIES.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(packaged REQUIRED IMPORTED_TARGET
                  libpq>=14 libwebsockets jansson libconfuse openssl>=3 libcurl libxxhash
                  rdkafka>=1.9 libnats>=3.4)
find_library(EV_LIBRARY ev REQUIRED)
find_library(PG_QUERY_LIBRARY pg_query REQUIRED)
find_path(UTHASH_INCLUDE_DIR uthash.h REQUIRED)
include_directories(SYSTEM ${UTHASH_INCLUDE_DIR})

set(ROWCAST_LIBRARIES PkgConfig::packaged ${EV_LIBRARY} ${PG_QUERY_LIBRARY} Threads::Threads m)

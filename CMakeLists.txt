cmake_minimum_required(VERSION 3.18)
project(rowcast VERSION 0.3.0 LANGUAGES C DESCRIPTION "Realtime server for PostgreSQL")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/flags.cmake)
include(cmake/libraries.cmake)
include(cmake/llhttp.cmake)
find_package(ZLIB REQUIRED)

file(GLOB_RECURSE assets CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
     migrations/*.sql server/*.sql server/*.html server/*.css server/*.js)
add_custom_command(
  OUTPUT assets.c
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${PROJECT_BINARY_DIR}/assets.c "-DASSETS=${assets}"
          -P cmake/embed.cmake
  DEPENDS ${assets} cmake/embed.cmake server/db/locks.h
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS server/*.c)
list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/server/main.c)
add_library(rowcast_core STATIC ${sources} assets.c)
target_include_directories(rowcast_core PUBLIC server)
target_compile_definitions(rowcast_core PUBLIC _GNU_SOURCE ROWCAST_VERSION="${PROJECT_VERSION}")
target_link_libraries(rowcast_core PUBLIC ${ROWCAST_LIBRARIES} llhttp ZLIB::ZLIB)
# libpg_query exports PostgreSQL's names, such as hash_bytes. Exported, ours would replace them.
target_link_options(rowcast_core INTERFACE -Wl,--exclude-libs,librowcast_core.a)

add_executable(rowcast server/main.c)
target_link_libraries(rowcast PRIVATE rowcast_core)

# A source package may leave any of these out.
foreach(part tests/CMakeLists.txt bench/CMakeLists.txt)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part})
    get_filename_component(folder ${part} DIRECTORY)
    add_subdirectory(${folder} EXCLUDE_FROM_ALL)
  endif()
endforeach()
include(cmake/package.cmake OPTIONAL)

# Defines the target `llhttp`, the parser of HTTP requests.
#
# Debian 13 has it as a library. Debian 12 has only its C sources, in node-llhttp. Installing that
# package would bring Debian's Node along, so it is unpacked into the build folder instead.

find_path(LLHTTP_INCLUDE_DIR llhttp.h)
find_library(LLHTTP_LIBRARY llhttp)
if(LLHTTP_INCLUDE_DIR AND LLHTTP_LIBRARY)
  add_library(llhttp INTERFACE)
  target_include_directories(llhttp SYSTEM INTERFACE ${LLHTTP_INCLUDE_DIR})
  target_link_libraries(llhttp INTERFACE ${LLHTTP_LIBRARY})
  return()
endif()

set(llhttp_unpacked ${PROJECT_BINARY_DIR}/node-llhttp)
set(llhttp_share /usr/share)
if(NOT EXISTS ${llhttp_share}/llhttp/llhttp.c)
  set(llhttp_share ${llhttp_unpacked}/usr/share)
endif()

if(NOT EXISTS ${llhttp_share}/llhttp/llhttp.c)
  file(MAKE_DIRECTORY ${llhttp_unpacked})
  execute_process(COMMAND sh -c "apt-get download node-llhttp && dpkg --extract node-llhttp_*.deb ."
                  WORKING_DIRECTORY ${llhttp_unpacked} OUTPUT_QUIET ERROR_VARIABLE llhttp_failure)
  if(NOT EXISTS ${llhttp_share}/llhttp/llhttp.c)
    message(FATAL_ERROR "llhttp is missing. Install libllhttp-dev or node-llhttp, or run "
                        "`apt-get update` so that node-llhttp can be fetched.\n${llhttp_failure}")
  endif()
endif()

add_library(llhttp STATIC ${llhttp_share}/llhttp/llhttp.c ${llhttp_share}/llhttp/api.c
                          ${llhttp_share}/llhttp/http.c)
target_include_directories(llhttp SYSTEM PUBLIC ${llhttp_share}/include/llhttp)
# Version 8 is lenient by default: it takes a space in a header's name, for example.
target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
target_compile_options(llhttp PRIVATE -w)
if(ROWCAST_LIBFUZZER)
  target_compile_options(llhttp PRIVATE -fsanitize=fuzzer-no-link)
endif()

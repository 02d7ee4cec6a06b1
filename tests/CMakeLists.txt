# `--target tests` builds one program for each unit test and fuzz target.

option(ROWCAST_LIBFUZZER "Link the fuzz targets with libFuzzer (needs clang)" OFF)

add_custom_target(tests)

function(add_test_program source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rowcast_core ${ARGN})
  add_dependencies(tests ${name})
endfunction()

# Someone who only builds the server need not have cmocka.
pkg_check_modules(cmocka QUIET IMPORTED_TARGET cmocka)
if(cmocka_FOUND)
  file(GLOB unit_tests CONFIGURE_DEPENDS unit/*_test.c)
  foreach(source IN LISTS unit_tests)
    add_test_program(${source} PkgConfig::cmocka)
  endforeach()
endif()

if(ROWCAST_LIBFUZZER)
  target_compile_options(rowcast_core PUBLIC -fsanitize=fuzzer-no-link)
  set(fuzz_driver -fsanitize=fuzzer)
else()
  add_library(fuzz_replay OBJECT fuzz/replay.c)
  target_link_libraries(fuzz_replay PRIVATE rowcast_core)
  set(fuzz_driver fuzz_replay)
endif()

file(GLOB fuzz_targets CONFIGURE_DEPENDS fuzz/*_fuzz.c)
foreach(source IN LISTS fuzz_targets)
  add_test_program(${source} ${fuzz_driver})
endforeach()

# tests/support/destinations.js builds its own copy. This gives clang-tidy its flags.
add_executable(kafka_mock support/kafka_mock.c)
target_link_libraries(kafka_mock PRIVATE rowcast_core)

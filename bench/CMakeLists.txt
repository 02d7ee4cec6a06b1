# `--target bench` builds the load generators beside the server.

add_library(bench_common OBJECT load/link.c load/tally.c load/talk.c)
target_link_libraries(bench_common PUBLIC rowcast_core)
target_compile_options(bench_common PUBLIC -Werror=implicit-function-declaration)

add_executable(live_load load/live_load.c load/audience.c load/floor.c load/news.c load/writer.c)
add_executable(rest_load load/rest_load.c)
add_executable(room_load load/room_load.c)
add_executable(send_floor load/send_floor.c)

add_custom_target(bench DEPENDS rowcast)
foreach(program live_load rest_load room_load send_floor)
  target_link_libraries(${program} PRIVATE bench_common)
  add_dependencies(bench ${program})
endforeach()

# Writes the systemd unit, the changelog and the manual page into OUTPUT. The page takes its commands
# and settings from PROGRAM's own help, so the two cannot drift apart.

# Sets `answer` to the program's output, escaped for roff.
function(ask)
  execute_process(COMMAND ${PROGRAM} ${ARGN} OUTPUT_VARIABLE text RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${PROGRAM} ${ARGN} failed: ${status}")
  endif()
  string(REPLACE "\\" "\\e" text "${text}")
  string(REPLACE "-" "\\-" text "${text}")
  string(REGEX REPLACE "\n([.'])" "\n\\\\&\\1" text "${text}")
  set(answer "${text}" PARENT_SCOPE)
endfunction()

function(compress source name)
  file(REMOVE ${OUTPUT}/${name}) # An earlier install as root may own it.
  execute_process(COMMAND gzip --best --no-name INPUT_FILE ${source} OUTPUT_FILE ${OUTPUT}/${name}
                  RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "cannot compress ${source}: ${status}")
  endif()
endfunction()

ask(--help)
string(REGEX MATCHALL "\n  [a-z]+ " names "${answer}")
foreach(name IN LISTS names)
  string(STRIP "${name}" name)
  ask(${name} --help)
  string(REPLACE "\n\nUsage: " ".\n.PP\n.nf\n" answer "${answer}")
  string(APPEND COMMANDS ".SS ${name}\n${answer}.fi\n")
endforeach()

ask(settings --markdown)
string(REGEX REPLACE "## ([^\n]*)\n\n[^\n]*\n[^\n]*" ".SS \\1" SETTINGS "${answer}")
string(REGEX REPLACE "\\| (`[A-Z_]+`) \\| (`[^`]*`) \\|" "| \\1 (default \\2) | |" SETTINGS
       "${SETTINGS}")
string(REGEX REPLACE "\\| ([^|\n]*) \\| \\| ([^\n]*) \\|" ".TP\n\\1\n\\2" SETTINGS "${SETTINGS}")
string(REGEX REPLACE "`([^`]*)`" "\\\\fB\\1\\\\fR" SETTINGS "${SETTINGS}")

get_filename_component(BINDIR "${BINDIR}" ABSOLUTE BASE_DIR "${CMAKE_INSTALL_PREFIX}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/rowcast.service.in ${OUTPUT}/rowcast.service @ONLY)
configure_file(${CMAKE_CURRENT_LIST_DIR}/rowcast.1.in ${OUTPUT}/rowcast.1 @ONLY)
compress(${OUTPUT}/rowcast.1 rowcast.1.gz)
compress(${CMAKE_CURRENT_LIST_DIR}/../CHANGELOG.md changelog.gz)

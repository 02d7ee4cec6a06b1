# Warnings, hardening and sanitizers, for every target.

option(ROWCAST_WERROR "Treat compiler warnings as errors" OFF)
set(ROWCAST_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
                    -Wvla -Wno-format-nonliteral)
if(ROWCAST_WERROR)
  add_compile_options(-Werror)
endif()

# Assertions guard the promises, so they stay on in every build type.
add_compile_options(-UNDEBUG -fstack-protector-strong -fstack-clash-protection)
include(CheckPIESupported)
check_pie_supported()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_link_options(-Wl,-z,relro,-z,now,-z,noexecstack)

if(ROWCAST_SANITIZE)
  add_compile_options(-fsanitize=${ROWCAST_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${ROWCAST_SANITIZE})
elseif(NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()

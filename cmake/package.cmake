# `cmake --install`, and a .deb from `cpack`. See docs/install.md.

include(GNUInstallDirs)
install(TARGETS rowcast)
install(FILES config/rowcast.conf DESTINATION ${CMAKE_INSTALL_DATADIR}/rowcast)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)
install(FILES packaging/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})

# Written while installing: only then is the prefix known, and the program there to describe itself.
install(CODE "
  set(PROGRAM \"$<TARGET_FILE:rowcast>\")
  set(VERSION ${PROJECT_VERSION})
  set(BINDIR \"${CMAKE_INSTALL_BINDIR}\")
  set(OUTPUT \"${PROJECT_BINARY_DIR}\")
  include(\"${PROJECT_SOURCE_DIR}/packaging/generate.cmake\")")
install(FILES ${PROJECT_BINARY_DIR}/rowcast.1.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${PROJECT_BINARY_DIR}/changelog.gz DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES ${PROJECT_BINARY_DIR}/rowcast.service DESTINATION lib/systemd/system)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Rowcast project" CACHE STRING "The package's maintainer")
set(CPACK_PACKAGE_DESCRIPTION
    "Browsers subscribe to queries over websockets, and the results stay right
under row-level security. The same capture gives a durable change feed.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION database)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# libwebsockets loads its event loop as a plugin, which dpkg-shlibdeps cannot see.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libwebsockets-evlib-ev)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS postgresql)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/packaging/debian/*)
include(CPack)

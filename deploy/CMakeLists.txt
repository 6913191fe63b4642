# What is installed beside the binary and the library, and the Debian package of it all.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/spate)
install(EXPORT spate NAMESPACE spate:: FILE spate-config.cmake DESTINATION ${config_dir})
write_basic_package_version_file(spate-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spate-config-version.cmake DESTINATION ${config_dir})

file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(spate.pc.in spate.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NOT SPATE_SANITIZE)
  add_custom_command(
    OUTPUT spate.1
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/make-man-page $<TARGET_FILE:spate> spate.1
    DEPENDS spate make-man-page
    VERBATIM)
  add_custom_target(spate_man_page ALL DEPENDS spate.1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/spate.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

set(data_dir ${CMAKE_INSTALL_DATADIR})
install(FILES spate-meta.service spate-storage.service DESTINATION lib/systemd/system)
install(FILES spate.toml DESTINATION ${data_dir}/spate)
install(DIRECTORY prometheus DESTINATION ${data_dir}/spate)
install(FILES spate.bash DESTINATION ${data_dir}/bash-completion/completions RENAME spate)
install(FILES ../README.md ../LICENSE DESTINATION ${data_dir}/doc/spatefs)
install(DIRECTORY ../docs DESTINATION ${data_dir}/doc/spatefs)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME spatefs)
set(CPACK_PACKAGE_CONTACT "The SpateFS developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Distributed file system for AI training and inference")
set(CPACK_PACKAGE_DESCRIPTION "The servers, the mount, the tools and the C library.")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
# The mount helper lies outside the prefix, and would otherwise go to the build machine's /sbin.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, fuse3, passwd")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-providers, libfabric1")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/postinst
                                       ${CMAKE_CURRENT_SOURCE_DIR}/debian/prerm
                                       ${CMAKE_CURRENT_SOURCE_DIR}/debian/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)

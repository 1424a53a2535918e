# The headers, and for a C++ install the library and find_package(envring). The programs install
# themselves, through envring_ship().
if(SKBUILD)
  install(DIRECTORY proto/envring DESTINATION ${ENVRING_PROGRAM_DIR}/include)
  return()
endif()

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/envring)
install(DIRECTORY proto/envring client/include/envring TYPE INCLUDE)
install(DIRECTORY licenses TYPE DOC)
install(FILES LICENSE TYPE DOC)
install(TARGETS envring_client envring_env EXPORT envring INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT envring NAMESPACE envring:: FILE envring-config.cmake DESTINATION ${config_dir})
write_basic_package_version_file(envring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/envring-config-version.cmake DESTINATION ${config_dir})

# Links, since each program finds the others beside its real self.
file(RELATIVE_PATH way /${CMAKE_INSTALL_BINDIR} /${ENVRING_PROGRAM_DIR})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
foreach(program envring-check envring-server)
  file(CREATE_LINK ${way}/${program} ${PROJECT_BINARY_DIR}/links/${program} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/links/${program} TYPE BIN)
endforeach()

# The headers, the client library and find_package(envring). The programs install themselves, through
# envring_ship(). In a wheel, all of it is in the package's folder.
if(SKBUILD)
  set(include_dir envring/include)
  set(library_dir envring)
  set(config_dir envring/cmake)
else()
  set(include_dir ${CMAKE_INSTALL_INCLUDEDIR})
  set(library_dir ${CMAKE_INSTALL_LIBDIR})
  set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/envring)
endif()

include(CMakePackageConfigHelpers)
install(DIRECTORY proto/envring client/include/envring DESTINATION ${include_dir})
install(TARGETS envring_client envring_env EXPORT envring LIBRARY DESTINATION ${library_dir}
        INCLUDES DESTINATION ${include_dir})
install(EXPORT envring NAMESPACE envring:: FILE envring-config.cmake DESTINATION ${config_dir})
write_basic_package_version_file(envring-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/envring-config-version.cmake DESTINATION ${config_dir})
if(SKBUILD)
  return()
endif()

install(DIRECTORY licenses TYPE DOC)
install(FILES LICENSE TYPE DOC)

# Links, since each program finds the others beside its real self.
file(RELATIVE_PATH way /${CMAKE_INSTALL_BINDIR} /${ENVRING_PROGRAM_DIR})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/links)
foreach(program envring-check envring-server)
  file(CREATE_LINK ${way}/${program} ${PROJECT_BINARY_DIR}/links/${program} SYMBOLIC)
  install(FILES ${PROJECT_BINARY_DIR}/links/${program} TYPE BIN)
endforeach()

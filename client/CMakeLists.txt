add_library(envring_session STATIC
  src/connection.cc src/exchange.cc src/fork_guard.cc src/recorder.cc src/recovery.cc src/session.cc src/watchdog.cc)
target_include_directories(envring_session PUBLIC include)
target_link_libraries(envring_session PUBLIC envring_shared layer_client)

if(NOT SKBUILD)
  add_library(envring_client SHARED src/launch.cc src/pool.cc)
  add_library(envring::client ALIAS envring_client)
  target_include_directories(envring_client PUBLIC
    $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/proto>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_features(envring_client PUBLIC cxx_std_20)
  target_link_libraries(envring_client PRIVATE envring_session)
  # The static libraries' symbols, FlatBuffers' and Boost's among them, stay inside.
  target_link_options(envring_client PRIVATE LINKER:--exclude-libs,ALL)
  set_target_properties(envring_client PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${ENVRING_LIBRARY_OUT} EXPORT_NAME client)
  add_dependencies(envring_client envring-server envring-worker envring_envs)
endif()

if(ENVRING_PYTHON)
  nanobind_add_module(_client NOMINSIZE NB_SUPPRESS_WARNINGS
    bindings/handle.cc bindings/info_columns.cc bindings/module.cc bindings/unpacker.cc)
  target_link_libraries(_client PRIVATE envring_session envring_python)
  envring_ship(_client)
endif()

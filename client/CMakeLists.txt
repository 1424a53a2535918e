file(GLOB sources CONFIGURE_DEPENDS src/recovery/*.cc src/saving/*.cc src/session/*.cc)
add_library(envring_session STATIC src/control/connection.cc src/errors.cc src/recorder.cc ${sources})
target_include_directories(envring_session PUBLIC include)
target_link_libraries(envring_session PUBLIC envring_shared layer_client)

add_library(envring_pool OBJECT src/control/launch.cc src/pool.cc)
target_link_libraries(envring_pool PUBLIC envring_session)

add_executable(envring-check check/main.cc check/rules.cc)
target_link_libraries(envring-check PRIVATE envring_pool)
envring_ship(envring-check)

add_library(envring_client SHARED)
add_library(envring::client ALIAS envring_client)
target_include_directories(envring_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(envring_client PUBLIC envring::env PRIVATE envring_pool)
target_link_options(envring_client PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(envring_client PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${ENVRING_LIBRARY_OUT} EXPORT_NAME client)
add_dependencies(envring_client envring-server envring-worker envring_envs)
if(NOT SKBUILD)  # a wheel cannot hold the link
  set_target_properties(envring_client PROPERTIES SOVERSION ${PROJECT_VERSION})
endif()

if(ENVRING_PYTHON)
  envring_python_module(_client
    bindings/episodes.cc bindings/handle.cc bindings/info_columns.cc bindings/layout.cc bindings/module.cc
    bindings/normalizing.cc bindings/rules.cc bindings/serial.cc bindings/snapshots.cc
    bindings/stacking.cc bindings/turn_lock.cc bindings/unpacker.cc
    bindings/xla/dense.cc bindings/xla/interrupts.cc bindings/xla/port.cc)
  target_link_libraries(_client PRIVATE envring_session envring_python layer_envs)
endif()

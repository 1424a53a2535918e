add_library(envring_daemon STATIC
  daemon/builder.cc daemon/closer.cc daemon/config.cc daemon/daemon_socket.cc daemon/units.cc
  daemon/episode_window.cc daemon/event_loop.cc daemon/link.cc daemon/memory_trend.cc daemon/pool.cc
  daemon/pool_report.cc daemon/server.cc daemon/step_window.cc daemon/worker_set.cc)
target_link_libraries(envring_daemon PUBLIC envring_shared envring_log layer_server)
# The server has one thread, so Asio needs no fences, which ThreadSanitizer could not follow.
target_compile_definitions(envring_daemon PRIVATE BOOST_ASIO_DISABLE_FENCED_BLOCK)
add_executable(envring-server daemon/flags.cc daemon/init.cc daemon/main.cc)
target_link_libraries(envring-server PRIVATE envring_daemon)
envring_ship(envring-server)

add_library(envring_driver STATIC
  worker/claims.cc worker/lanes.cc worker/deadlocks.cc worker/driver.cc worker/lane_meter.cc
  worker/placement.cc worker/recorded_envs.cc worker/template.cc worker/waiter.cc worker/worker.cc)
target_link_libraries(envring_driver PUBLIC envring_shared layer_server)
file(GLOB sources CONFIGURE_DEPENDS worker/native/*.cc)
add_library(envring_native STATIC ${sources})
target_link_libraries(envring_native PUBLIC envring_driver PRIVATE numpy_random)
add_executable(envring-worker worker/last_words.cc worker/main.cc)
target_link_libraries(envring-worker PRIVATE envring_native)
envring_ship(envring-worker)

if(ENVRING_PYTHON)
  add_executable(envring-recorder recorder/clip.cc recorder/encoder.cc recorder/main.cc)
  target_link_libraries(envring-recorder PRIVATE envring_shared layer_server)
  envring_ship(envring-recorder)

  file(GLOB sources CONFIGURE_DEPENDS worker/python/*.cc)
  envring_python_module(_loop ${sources})
  target_link_libraries(_loop PRIVATE envring_native envring_python)
endif()

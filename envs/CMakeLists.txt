file(GLOB sources CONFIGURE_DEPENDS *.cc classic/*.cc mujoco/*.cc toy_text/table.cc)
add_library(envring_envs MODULE ${sources})
target_link_libraries(envring_envs PRIVATE envring_shared layer_envs)
set_target_properties(envring_envs PROPERTIES CXX_VISIBILITY_PRESET hidden)
envring_ship(envring_envs)

if(ENVRING_PYTHON)
  file(GLOB sources CONFIGURE_DEPENDS numpy_trig.cc stack/*.cc wrappers/*.cc atari/*.cc box2d/*.cc toy_text/*_layer.cc)
  envring_python_module(_stack ${sources})
  target_link_libraries(_stack PRIVATE envring_python layer_envs)
  # Many short files with the same heavy headers.
  set_target_properties(_stack PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(MUJOCO_DIR AND GYMNASIUM_DIR)
  set_source_files_properties(mujoco/table.cc PROPERTIES COMPILE_DEFINITIONS ENVRING_MUJOCO_HEADERS
                              COMPILE_OPTIONS "-isystem;${MUJOCO_DIR}/include")
  file(GLOB library ${MUJOCO_DIR}/libmujoco.so.*)
  file(GLOB models ${GYMNASIUM_DIR}/envs/mujoco/assets/*.xml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
  file(COPY ${models} DESTINATION ${ENVRING_PROGRAM_OUT}/mujoco)
  file(COPY_FILE ${library} ${ENVRING_PROGRAM_OUT}/mujoco/libmujoco.so ONLY_IF_DIFFERENT)
  install(DIRECTORY ${ENVRING_PROGRAM_OUT}/mujoco DESTINATION ${ENVRING_PROGRAM_DIR})
endif()

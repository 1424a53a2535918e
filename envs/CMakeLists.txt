# A family's file is part of the Python module _stack if its name says that it is a layer, or if
# the family has no built-in envs.
file(GLOB sources CONFIGURE_DEPENDS *.cc families/classic/*.cc families/mujoco/*.cc families/toy_text/*.cc)
list(FILTER sources EXCLUDE REGEX "_layer\\.cc$")
add_library(envring_envs MODULE ${sources})
target_link_libraries(envring_envs PRIVATE envring_shared layer_envs)
set_target_properties(envring_envs PROPERTIES CXX_VISIBILITY_PRESET hidden)
envring_ship(envring_envs)

if(ENVRING_PYTHON)
  file(GLOB layers CONFIGURE_DEPENDS stack/*.cc wrappers/*.cc families/*/*.cc)
  list(REMOVE_ITEM layers ${sources})
  envring_python_module(_stack numpy_trig.cc ${layers})
  target_link_libraries(_stack PRIVATE envring_python layer_envs)
  # Many short files with the same heavy headers.
  set_target_properties(_stack PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()

if(MUJOCO_DIR AND GYMNASIUM_DIR)
  set_source_files_properties(families/mujoco/offsets.cc PROPERTIES COMPILE_DEFINITIONS ENVRING_MUJOCO_HEADERS
                              COMPILE_OPTIONS "-isystem;${MUJOCO_DIR}/include")
  file(GLOB library ${MUJOCO_DIR}/libmujoco.so.*)
  file(GLOB models ${GYMNASIUM_DIR}/envs/mujoco/assets/*.xml)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
  file(COPY ${models} DESTINATION ${ENVRING_PROGRAM_OUT}/mujoco)
  file(COPY_FILE ${library} ${ENVRING_PROGRAM_OUT}/mujoco/libmujoco.so ONLY_IF_DIFFERENT)
  install(DIRECTORY ${ENVRING_PROGRAM_OUT}/mujoco DESTINATION ${ENVRING_PROGRAM_DIR})
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/control_generated.h)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${FLATC} --cpp --scoped-enums --gen-object-api -o ${CMAKE_CURRENT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/control.fbs
  DEPENDS control.fbs)
add_custom_target(envring_schema DEPENDS ${generated})

add_library(envring_proto INTERFACE)
add_dependencies(envring_proto envring_schema)
target_link_libraries(envring_proto INTERFACE layer_proto)
target_include_directories(envring_proto INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(envring_proto SYSTEM INTERFACE ${CMAKE_CURRENT_BINARY_DIR})

# All that a plug-in needs.
add_library(envring_env INTERFACE)
add_library(envring::env ALIAS envring_env)
target_include_directories(envring_env INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>)
target_compile_features(envring_env INTERFACE cxx_std_20)
set_target_properties(envring_env PROPERTIES EXPORT_NAME env)

file(GLOB sources CONFIGURE_DEPENDS plugin.cc data_plane/*.cc system/*.cc values/*.cc)
list(FILTER sources EXCLUDE REGEX "/log\\.cc$")
add_library(envring_shared STATIC ${sources})
target_link_libraries(envring_shared PUBLIC envring_proto layer_shared Threads::Threads ${CMAKE_DL_LIBS})

add_library(envring_log STATIC system/log.cc)
target_link_libraries(envring_log PUBLIC layer_shared)
target_compile_definitions(envring_log PRIVATE FMT_HEADER_ONLY)

if(ENVRING_PYTHON)
  # Each extension module compiles these for itself, since each imports NumPy's API on its own.
  add_library(envring_python INTERFACE)
  target_sources(envring_python INTERFACE python/leaves.cc python/numpy_api.cc python/objects.cc)
  target_link_libraries(envring_python INTERFACE envring_shared numpy_headers)

  envring_python_module(_core python/core.cc)
  target_link_libraries(_core PRIVATE envring_shared)
endif()

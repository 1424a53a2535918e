cmake_minimum_required(VERSION 3.22)
project(envring VERSION 0.3.0 LANGUAGES C CXX)

option(ENVRING_PYTHON "Build the Python package's extension modules" OFF)
option(ENVRING_PORTABLE "Link the C++ runtime in, for a wheel that runs on other systems" OFF)
option(ENVRING_TESTS "Build the C++ tests and the benchmark's C++ parts" OFF)
set(ENVRING_SANITIZE "" CACHE STRING "For -fsanitize=, such as thread or address,undefined")

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

add_subdirectory(proto)
add_subdirectory(shared)
add_subdirectory(envs)
add_subdirectory(server)
add_subdirectory(client)
# It includes NumPy's header in a way of its own.
set_source_files_properties(shared/python/numpy_api.cc DIRECTORY envs server client
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
include(cmake/Install.cmake)
if(ENVRING_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# What envring is built from. All of it is header-only or static, so that a wheel needs none of it at
# run time. MuJoCo is loaded at run time.
find_package(Threads REQUIRED)
find_program(FLATC flatc REQUIRED)
# The headers that were installed with flatc come first, as in a conda environment.
cmake_path(GET FLATC PARENT_PATH programs)
foreach(header boost/asio.hpp flatbuffers/flatbuffers.h spdlog/spdlog.h CLI/CLI.hpp toml++/toml.h)
  string(MAKE_C_IDENTIFIER "ENVRING_INCLUDE_${header}" variable)
  find_path(${variable} ${header} HINTS ${programs}/../include)
  if(NOT ${variable})
    message(FATAL_ERROR "<${header}> is missing. docs/install.md names the packages to install.")
  endif()
  include_directories(SYSTEM ${${variable}})
endforeach()

if(ENVRING_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
endif()

# The folder of an installed Python package, or nothing. It is not imported.
function(envring_find_python_package name result)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
            "import importlib.util as u; print(u.find_spec('${name}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

envring_find_python_package(numpy NUMPY_DIR)
if(NOT NUMPY_DIR)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no NumPy, whose random library envring links. "
                      "Install it, or set Python_EXECUTABLE.")
endif()
add_library(numpy_headers INTERFACE)
target_include_directories(numpy_headers SYSTEM INTERFACE ${NUMPY_DIR}/_core/include)
add_library(numpy_random INTERFACE)
target_link_libraries(numpy_random INTERFACE numpy_headers ${NUMPY_DIR}/random/lib/libnpyrandom.a m)

if(ENVRING_PYTHON)
  envring_find_python_package(nanobind NANOBIND_DIR)
  find_package(nanobind CONFIG REQUIRED HINTS ${NANOBIND_DIR}/cmake)
endif()

# A C++ install carries MuJoCo and Gymnasium's models. A wheel uses the installed ones.
if(NOT SKBUILD)
  envring_find_python_package(mujoco MUJOCO_DIR)
  envring_find_python_package(gymnasium GYMNASIUM_DIR)
  if(NOT MUJOCO_DIR OR NOT GYMNASIUM_DIR)
    message(WARNING "${Python_EXECUTABLE} lacks mujoco or gymnasium, so C++ trainers get no native MuJoCo envs.")
  endif()
endif()

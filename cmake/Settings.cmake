# Compiler flags, and where things are built and installed.
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# A fused multiply-add rounds once where NumPy rounds twice. GCC 12 sees overlaps in std::string
# that are not there.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-restrict -ffp-contract=off
                    -fno-semantic-interposition $<$<CXX_COMPILER_ID:Clang>:-Wno-unknown-warning-option>)
if(ENVRING_SANITIZE)
  # Unoptimised and a target at a time, since these builds take far longer than their tests.
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
  add_compile_options(-fsanitize=${ENVRING_SANITIZE} -fno-sanitize-recover=all -g1 -O0)
  add_link_options(-fsanitize=${ENVRING_SANITIZE})
endif()

if(ENVRING_PORTABLE)
  # Each binary hides its copy of libstdc++, or it would mix with the one that Python has loaded.
  # libgcc stays shared, as manylinux allows: a thread's exit unwinds through the system's copy.
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,ALL,--gc-sections)
endif()

# The programs find each other, and the client library finds them, by these relative places. The
# build tree mirrors an install, so that tests run there.
set(ENVRING_LIBRARY_OUT ${PROJECT_BINARY_DIR}/lib)
set(ENVRING_PROGRAM_OUT ${PROJECT_BINARY_DIR}/lib/envring)
if(SKBUILD)
  set(ENVRING_PROGRAM_DIR envring)
else()
  set(ENVRING_PROGRAM_DIR ${CMAKE_INSTALL_LIBDIR}/envring)
endif()

function(envring_ship target)
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ENVRING_PROGRAM_OUT}
                                             LIBRARY_OUTPUT_DIRECTORY ${ENVRING_PROGRAM_OUT})
  install(TARGETS ${target} DESTINATION ${ENVRING_PROGRAM_DIR})
endfunction()

# In a domain of our own, so that other libraries' nanobind modules never handle our exceptions.
function(envring_python_module name)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN envring ${ARGN})
  envring_ship(${name})
endfunction()

# libFuzzer targets. `./dev fuzz` builds them with Clang and runs them. Other builds only compile
# them, so that they cannot rot.
foreach(name messages segment snapshot)
  if(ENVRING_SANITIZE MATCHES "fuzzer")
    add_executable(fuzz_${name} ${name}.cc)
    # libFuzzer would put the C++ library before a shared runtime, which must come first.
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -static-libsan)
  else()
    add_library(fuzz_${name} OBJECT ${name}.cc)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE envring_session envring_native)
  target_compile_definitions(fuzz_${name} PRIVATE PROBE_ENV="$<TARGET_FILE:probe_env>"
                                                 BUILT_IN="$<TARGET_FILE:envring_envs>")
  add_dependencies(fuzz_${name} probe_env envring_envs)
endforeach()

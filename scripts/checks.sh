# The tests and the linters behind ./dev.

# configure NAME [CMake's options]: a C++ build with its tests, in build/NAME.
configure() {
  local folder=build/$1
  shift
  cmake -S . -B "$folder" -G Ninja -DENVRING_TESTS=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=ON --log-level=WARNING "$@" >/dev/null
}

test_cpp() {
  say "C++ tests: $1"
  configure "$@"
  cmake --build "build/$1" -- --quiet
  # ThreadSanitizer cannot place its shadow memory under the wider address randomisation of new kernels.
  local launcher=()
  if [[ $1 == thread ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  "${launcher[@]}" ctest --test-dir "build/$1" --output-on-failure --timeout 120 --no-tests=error --progress
}

# The oldest MuJoCo that the tests run the same build against.
OLD_MUJOCO=3.3.7
install_old_mujoco() {
  pip install --upgrade --no-deps --target build/old-mujoco "mujoco==$OLD_MUJOCO" etils importlib_resources zipp
}

run_tests() {
  mkdir -p build
  once build/.old-mujoco $OLD_MUJOCO "Installing MuJoCo $OLD_MUJOCO beside the newest" install_old_mujoco
  if (($# == 0)); then
    test_cpp release
    test_cpp thread -DENVRING_SANITIZE=thread
    test_cpp address -DENVRING_SANITIZE=address,undefined
  else
    configure release
    cmake --build build/release -- --quiet
  fi
  say "Python tests"
  # Two at a time, with one thread of PyTorch each, since its threads spin against other work.
  OMP_NUM_THREADS=1 pytest -q -n 2 --dist worksteal "$@"
}

fuzz() {
  if has_apt; then install_debian_packages clang-16 libclang-rt-16-dev; fi
  local compiler
  compiler=$(command -v clang++-16 || command -v clang++) || die "fuzzing needs Clang 16 or later"
  configure fuzz -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF \
    -DENVRING_SANITIZE=fuzzer-no-link,address,undefined
  for name in messages segment snapshot; do
    say "Fuzzing: $name"
    cmake --build build/fuzz --target fuzz_$name -- --quiet
    mkdir -p build/fuzz/corpus/$name
    build/fuzz/tests/fuzz/fuzz_$name build/fuzz/corpus/$name -max_total_time="$1" -timeout=20 -rss_limit_mb=2048 \
      -artifact_prefix=build/fuzz/ -verbosity=0 -print_final_stats=1
  done
}

lint() {
  local sources
  mapfile -t sources < <(find proto shared server client tests examples bench -regex '.*\.\(c\|cc\|h\|hpp\)' | sort)
  if [[ ${1:-} == --fix ]]; then
    clang-format -i "${sources[@]}"
    ruff format -q
    ruff check -q --fix
  fi
  say "clang-format, ruff and mypy"
  clang-format --dry-run --Werror "${sources[@]}"
  ruff format --check -q
  ruff check -q
  mypy
  say "clang-tidy"
  configure lint -DENVRING_PYTHON=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF
  cmake --build build/lint --target envring_schema -- --quiet
  printf '%s\n' "${sources[@]}" | grep '\.cc$' | xargs -P "$JOBS" -n 1 clang-tidy -p build/lint --quiet 2> >(grep -v ' generated\.$' >&2)
}

# The tests and the linters behind ./dev.

# configure NAME [CMake's options]: a C++ build with its tests, in build/NAME.
configure() {
  local folder=build/$1
  shift
  cmake -S . -B "$folder" -G Ninja -DENVRING_TESTS=ON -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=ON --log-level=WARNING "$@" >/dev/null
}

# test_cpp NAME TARGET: builds that, and runs the C++ tests.
test_cpp() {
  say "C++ tests: $1"
  cmake --build "build/$1" --target "$2" -- --quiet
  # ThreadSanitizer cannot place its shadow memory under the wider address randomisation of new kernels.
  local launcher=()
  if [[ $1 != release ]] && setarch -R true 2>/dev/null; then launcher=(setarch -R); fi
  "${launcher[@]}" ctest --test-dir "build/$1" -j "$JOBS" --output-on-failure --timeout 120 --no-tests=error --progress
}

# One build serves the C++ tests, the Python bindings and the fuzzers. It sets $asan to the runtime.
configure_address() {
  if uses_apt; then install_debian_packages clang-16 libclang-rt-16-dev; fi
  local compiler
  compiler=$(command -v clang++-16 || command -v clang++) || die "the sanitizers and fuzzers need Clang 16 or later"
  asan=$("$compiler" -print-file-name="libclang_rt.asan-$(uname -m).so")
  [[ -f $asan ]] || asan=$("$compiler" -print-file-name=libclang_rt.asan.so)
  configure address -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_C_COMPILER="${compiler/++/}" -DENVRING_PYTHON=ON \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF -DENVRING_SANITIZE=fuzzer-no-link,address,undefined \
    -DCMAKE_EXE_LINKER_FLAGS="-shared-libasan -Wl,-rpath,$(dirname "$asan")"
}

# The tests that work the bindings hardest, on the package with build/address's binaries in it.
test_sanitized_bindings() {
  say "Python tests: address"
  local site=$PWD/build/address/site
  rm -rf "$site" && mkdir -p "$site/reports"
  cp -rL {shared,server,client}/python/envring "$site"
  ln -s "$PWD"/build/address/lib/envring/* "$site/envring"
  # The editable install's finder would come before the path.
  echo 'import sys; sys.meta_path[:] = [f for f in sys.meta_path if "envring" not in type(f).__module__]' \
    >"$site/sitecustomize.py"
  # A report from a worker need not fail a test, so any report fails the run.
  # The test of a leak is left to the plain build, since the sanitizer's quarantine moves a worker's size by megabytes.
  local options=log_path=$site/reports/report status=0
  PYTHONPATH=$site LD_PRELOAD="$asan libstdc++.so.6" UBSAN_OPTIONS=$options ENVRING_SANITIZED=$site \
    ASAN_OPTIONS=$options:detect_leaks=0:handle_segv=0:hard_rss_limit_mb=6000:malloc_context_size=5 \
    run_pytest -m 'not slow' -k 'not lander_does_not_leak' tests/server/worker/test_python_envs.py \
    tests/faults/test_{bad_input,crashes,recovery}.py tests/client/session/test_first_ready.py tests/client/faces/test_serial.py \
    tests/envs/families/test_{atari,box2d,toy_text}.py tests/server/worker/test_threaded_envs.py \
    tests/envs/wrappers/test_stacks.py::test_sync_vector_env_equals_gymnasiums || status=$?
  ! grep -r '' "$site/reports" || die "a sanitizer has reported the above"
  return $status
}

# The oldest MuJoCo that the tests run the same build against.
OLD_MUJOCO=3.3.7
install_old_mujoco() {
  pip install --upgrade --no-deps --target build/old-mujoco "mujoco==$OLD_MUJOCO" etils importlib_resources zipp
}

# Robot suites that need that MuJoCo, and what they import besides the project's packages.
ROBOTS=(robosuite==1.5.2 metaworld==3.1.2 numba llvmlite termcolor)

# And the oldest Gymnasium, SB3 and JAX that pyproject.toml allows.
OLDEST=(gymnasium==1.1.0 stable-baselines3==2.6.0 sb3-contrib==2.6.0)
OLD_JAX=(jax==0.6.2 jaxlib==0.6.2)

run_pytest() {
  # Two at a time, with one thread of PyTorch each, since its threads spin against other work.
  OMP_NUM_THREADS=1 pytest -q -n 2 --dist worksteal "$@"
}

# install_old_gym FOLDER PACKAGE...: an environment on Python 3.8, for envs that have their own.
install_old_gym() {
  local folder=$1
  shift
  # gym 0.21 builds only with tools of its time.
  build/conda/python3.8/bin/python -m venv --clear "$folder" &&
    "$folder/bin/pip" install setuptools==65.5.0 wheel==0.38.4 && "$folder/bin/pip" install --no-build-isolation "$@"
}

# It needs conda, for Python 3.8.
prepare_slow_tests() {
  local versions gym
  once build/.robots "${ROBOTS[*]}" "Installing robosuite and Meta-World" \
    pip install --upgrade --no-deps --target build/robots "${ROBOTS[@]}"
  once build/.old-jax "${OLD_JAX[*]}" "Installing ${OLD_JAX[*]} too" \
    pip install --upgrade --no-deps --target build/old-jax "${OLD_JAX[@]}"
  conda_environment "$PWD/build/conda/python3.8" python=3.8 pip
  for versions in "gym==0.21.0 numpy==1.19.5 importlib-metadata==4.13.0" "gym==0.26.2 numpy==1.23.5"; do
    gym=build/gym-${versions:5:4}
    # shellcheck disable=SC2086
    once "$gym/.packages" "$versions" "Installing $versions on Python 3.8" install_old_gym "$gym" $versions
  done
}

prepare_tests() {
  configure release
  cmake --build build/release -- --quiet
  once build/.old-mujoco $OLD_MUJOCO "Installing MuJoCo $OLD_MUJOCO beside the newest" install_old_mujoco
  once build/.old-gymnasium "${OLDEST[*]}" "Installing ${OLDEST[*]} too" \
    pip install --upgrade --no-deps --target build/old-gymnasium "${OLDEST[@]}"
  # The tests start hundreds of interpreters, which may not be allowed to cache this themselves.
  python -m compileall -q {shared,server,client}/python envs tests/*.py
}

test_quick() {
  test_cpp release all
  say "Python tests"
  run_pytest -m 'not slow'
}

test_slow() {
  prepare_slow_tests
  configure thread -DENVRING_SANITIZE=thread
  configure_address
  # These builds take the time that the tests leave idle. An error shows again when test_cpp builds.
  { nice -n 19 cmake --build build/thread --target envring_tests && nice -n 19 cmake --build build/address; } &>/dev/null &
  local building=$! status=0
  say "Python tests: slow"
  run_pytest -m 'slow and not release' || status=$?
  wait $building || true
  ((status == 0)) || return $status
  test_cpp thread envring_tests
  test_cpp address all
  test_sanitized_bindings
  fuzz 5
}

run_tests() {
  prepare_tests
  case ${1:-} in
    '') test_quick ;;
    --slow) test_slow ;;
    --all)
      test_quick
      test_slow
      ;;
    *)
      if (conda_command) &>/dev/null; then prepare_slow_tests; fi
      run_pytest "$@"
      ;;
  esac
}

# soak [pytest's arguments], which may name other tests.
soak() {
  local seed=${SEED:-$SRANDOM} tests=("$@")
  [[ -e ${1:-} ]] || tests=(tests/soak tests/envs/{wrappers/test_stacks,families/test_atari,saving/test_known_stacks}.py
    tests/server/worker/test_threaded_envs.py tests/client/faces/test_pettingzoo.py tests/client/{rollouts,episodes,compiled}
    tests/envs/{chunks,foreign} "$@")
  say "Soaking with SEED=$seed"
  ENVRING_SOAK=full ENVRING_SEED=$seed run_tests --hypothesis-seed="$seed" "${tests[@]}"
}

fuzz() {
  configure_address
  for name in messages segment snapshot; do
    say "Fuzzing: $name"
    cmake --build build/address --target fuzz_$name -- --quiet
    mkdir -p build/corpus/$name
    build/address/tests/fuzz/fuzz_$name build/corpus/$name -max_total_time="$1" -timeout=20 -rss_limit_mb=2048 \
      -artifact_prefix=build/corpus/ -verbosity=0 -print_funcs=0 -print_final_stats=1
  done
  say "Fuzzing: checkpoint"
  python tests/fuzz/checkpoint.py "$1"
}

# The site has the files that its pages link to. mkdocstrings reads the package as one folder.
site() {
  say "MkDocs"
  rm -rf build/site-source && mkdir -p build/site-source/{pages,package}
  cp -r README.md CHANGELOG.md LICENSE client docker docs envs examples licenses proto server shared systemd build/site-source/pages
  cp -rL {shared,server,client}/python/envring build/site-source/package
  mkdocs build --strict 2>&1 | { grep -v ^INFO || true; }
}

lint() {
  local sources
  mapfile -t sources < <(find proto shared envs server client tests examples bench -regex '.*\.\(c\|cc\|h\|hpp\)' | sort)
  if [[ ${1:-} == --fix ]]; then
    clang-format -i "${sources[@]}"
    ruff format -q
    ruff check -q --fix
  fi
  say "clang-format and ruff"
  clang-format --dry-run --Werror "${sources[@]}"
  ruff format --check -q
  ruff check -q
  site
  say "mypy and clang-tidy"
  mypy &
  local typing=$!
  # A target at a time, since the headers take far longer to parse than our code does.
  configure lint -DENVRING_PYTHON=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
  cmake --build build/lint --target envring_schema -- --quiet
  python -c 'import json, sys; print(*{unit["file"] for unit in json.load(sys.stdin)}, sep="\n")' <build/lint/compile_commands.json |
    grep -v nanobind | sort | xargs -P "$JOBS" -n 1 clang-tidy -p build/lint --quiet 2> >(grep -v ' generated\.$' >&2)
  wait $typing
}

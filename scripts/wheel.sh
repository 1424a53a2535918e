# Portable wheels, and the tests of them on other versions. Both need conda, and no root.

TOOLS=$PWD/build/conda/tools
PLATFORM=manylinux_2_28_$(uname -m)

conda_command() {
  command -v "${MAMBA_EXE:-micromamba}" mamba "${CONDA_EXE:-conda}" | head -1 | grep . ||
    die "this needs conda, mamba or micromamba, for conda-forge's compilers"
}

# create_conda_environment FOLDER PACKAGE...
create_conda_environment() {
  local folder=$1
  shift
  rm -rf "$folder"
  "$conda" create --yes --prefix "$folder" --override-channels --channel conda-forge "$@"
}

conda_environment() {
  local conda
  conda=$(conda_command)
  once "$1/.packages" "$*" "Installing from conda-forge into ${1#"$PWD/"}" create_conda_environment "$@"
}

# What environment.yml lists, with the oldest glibc that a wheel is for.
install_tools() {
  local packages architecture
  mapfile -t packages < <(sed -n '/^dependencies:/,$s/^  - //p' environment.yml)
  architecture=$(uname -m)
  conda_environment "$TOOLS" "${packages[@]}" "sysroot_linux-${architecture/x86_64/64}=2.28"
  once "$TOOLS/.auditwheel" yes "Installing auditwheel" "$TOOLS/bin/pip" install auditwheel patchelf wheel
}

# make_portable FOLDER: checks and tags the wheel in that folder, and puts it in dist/.
make_portable() {
  wheel unpack --dest "$1" "$1"/*.whl >/dev/null
  # conda's compiler puts its own folder on each binary's search path.
  patchelf --remove-rpath "$1"/*/envring/{envring-*,*.so}
  wheel pack --dest-dir "$1" "$1"/*/ >/dev/null
  auditwheel repair --plat "$PLATFORM" --only-plat --wheel-dir dist "$1"/*.whl
}

# build_wheel VERSION, of Python
build_wheel() {
  local home=$PWD/build/conda/python$1 folder=build/wheel/$1
  conda_environment "$home" "python=$1" pip
  once "$home/.build" "$(sha256sum pyproject.toml)" "Installing the build's Python packages" \
    "$home/bin/pip" install scikit-build-core nanobind numpy cmake ninja
  say "Building the wheel for Python $1"
  rm -rf "$folder/out"
  # The user's own compiler flags could tie the wheel to this machine. Boost's errors would name this folder.
  env -u CFLAGS -u CPPFLAGS -u LDFLAGS -u CMAKE_ARGS PATH="$home/bin:$TOOLS/bin:$PATH" \
    CC="$TOOLS/bin/gcc" CXX="$TOOLS/bin/g++" CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR="$PWD/build/ccache" \
    CCACHE_BASEDIR="$PWD" CXXFLAGS="-ffile-prefix-map=$TOOLS=." CMAKE_BUILD_PARALLEL_LEVEL="$JOBS" \
    pip wheel --quiet --no-build-isolation --no-deps --wheel-dir "$folder/out" . \
    -Cbuild-dir="$folder" -Ccmake.define.ENVRING_PORTABLE=ON
  PATH=$TOOLS/bin:$PATH make_portable "$folder/out"
}

wheels() {
  local version
  (($# > 0)) || set -- "$("${PYTHON:-python3}" -c 'import sys; print("%d.%d" % sys.version_info[:2])')"
  for version in "$@"; do
    [[ $version =~ ^3\.1[0-9]$ ]] || die "\`./dev wheel\` takes versions of Python from 3.10 on, as in \`./dev wheel 3.12\`. It got '$version'"
  done
  install_tools
  for version in "$@"; do build_wheel "$version"; done
}

# The other Pythons also take turns with the older SB3s. Those ask for an older Gymnasium, which the tests cannot all use.
declare -A SB3_FOR=([3.10]=2.6.0 [3.12]=2.7.1)

# install_test_packages FOLDER [VERSION, of SB3]
install_test_packages() {
  # PyPI's NumPy in place of conda's, whose BLAS keeps Pusher in Python.
  "$1/bin/pip" install --force-reinstall numpy && PATH=$PATH:$1/bin "$1/bin/pip" install --group test || return
  [[ -z $2 ]] || "$1/bin/pip" install --no-deps "stable-baselines3==$2" "sb3-contrib==$2"
}

# test_python VERSION [pytest's arguments]: the quick Python tests, on that version's wheel.
test_python() {
  local version=$1 home=$PWD/build/conda/test$1
  shift
  # PyPI's PyTorch would bring several GB of CUDA. On Python 3.14, Gymnasium builds Box2D with SWIG.
  conda_environment "$home" "python=$version" pip pytorch-cpu swig
  build_wheel "$version"
  once "$home/.test" "$(sha256sum pyproject.toml) ${SB3_FOR[$version]:-}" "Installing the tests' packages" \
    install_test_packages "$home" "${SB3_FOR[$version]:-}"
  "$home/bin/pip" uninstall --quiet --yes envring
  "$home/bin/pip" install --quiet dist/envring-*-cp"${version/./}"-*.whl
  say "Python tests: Python $version"
  PATH=$home/bin:$PATH run_pytest -m 'not slow and not venv_only' --ignore tests/install --ignore tests/ray "$@"
}

# test_pythons [VERSION [pytest's arguments]]
test_pythons() {
  local version
  prepare_tests
  install_tools
  if (($# > 0)); then test_python "$@"; else for version in 3.10 3.12 3.14; do test_python $version; done; fi
}

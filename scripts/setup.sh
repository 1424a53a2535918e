# The set-up behind the ./dev commands. Each part is skipped when it is already done.

# environment.yml has the same things from conda-forge.
DEBIAN_TO_BUILD=(
  g++ make python3-dev python3-venv
  libboost-dev libflatbuffers-dev flatbuffers-compiler libspdlog-dev libcli11-dev libtomlplusplus-dev
  ccache
)
DEBIAN_TO_TEST=(git iproute2 libgtest-dev libgmock-dev libosmesa6 libgl1 libegl1 libegl-mesa0 libgl1-mesa-dri)
JOBS=$(nproc)

say() { printf '\033[1m%s\033[0m\n' "$*" >&2; }
die() { printf 'dev: %s\n' "$*" >&2 && exit 1; }

# An active conda environment from environment.yml stands in for apt.
uses_apt() { [[ ! -x ${CONDA_PREFIX:-/nonexistent}/bin/flatc ]] && command -v apt-get dpkg-query >/dev/null; }

# check_system_packages [more headers]: without apt we only check, and name what is missing.
check_system_packages() {
  local tool header missing=()
  for tool in c++ flatc python3; do command -v $tool >/dev/null || missing+=("$tool"); done
  for header in boost/version.hpp flatbuffers/flatbuffers.h spdlog/spdlog.h CLI/CLI.hpp toml++/toml.h "$@"; do
    printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$header" | c++ -E -x c++ - &>/dev/null || missing+=("$header")
  done
  ((${#missing[@]} == 0)) || die "missing: ${missing[*]}. Install your distribution's packages for these, and run again.
  Fedora: gcc-c++ python3-devel boost-devel flatbuffers-devel flatbuffers-compiler spdlog-devel cli11-devel tomlplusplus-devel gtest-devel gmock-devel mesa-libEGL
  Arch: gcc python boost flatbuffers spdlog cli11 tomlplusplus gtest mesa
  Or, with no root: $WITH_CONDA"
}
WITH_CONDA='conda env create -f environment.yml && conda activate envring'

install_debian_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if (($(id -u) != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}
  Or, with no root: $WITH_CONDA"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

packages_to_build() { if uses_apt; then install_debian_packages "${DEBIAN_TO_BUILD[@]}"; else check_system_packages; fi; }
packages_to_test() { if uses_apt; then install_debian_packages "${DEBIAN_TO_TEST[@]}"; else check_system_packages gmock/gmock.h; fi; }

# Runs a command unless the stamp says that it has been run for this input. Its output shows if it fails.
once() {
  local stamp=$1 input=$2 title=$3 output
  shift 3
  [[ -f $stamp && $(<"$stamp") == "$input" ]] && return
  say "$title"
  output=$("$@" 2>&1) || die "$output"
  echo "$input" >"$stamp"
}

# install_python_packages GROUP, of pyproject.toml
install_python_packages() {
  pip install --upgrade 'pip>=25.1' || return
  # SB3 would take the newest PyTorch. ENVRING_TORCH can name another, or add an index for it.
  # shellcheck disable=SC2086
  python -c 'import torch' || pip install --no-compile ${ENVRING_TORCH:-torch==2.13.0} || return
  pip install --no-compile --group "$1" || return
  # For the tests' many interpreters. pip would use one core. Some packages ship files that are not meant to compile.
  [[ $1 == demo ]] || python -m compileall -qq -j "$JOBS" -x /tests/ .venv/lib || true
}

# setup [GROUP]: everything, or with `demo` only what the demo needs.
setup() {
  local group=${1:-dev} sources
  packages_to_build
  [[ $group == demo ]] || packages_to_test
  [[ -x .venv/bin/pip ]] || "${PYTHON:-python3}" -m venv .venv
  export PATH=$PWD/.venv/bin:$PATH CMAKE_BUILD_PARALLEL_LEVEL=$JOBS
  # The package, the C++ tests and the packaging tests compile the same files.
  if command -v ccache >/dev/null; then
    export CXX=${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_DIR=$PWD/build/ccache CCACHE_BASEDIR=$PWD
  fi
  once ".venv/.$group" "$(sha256sum pyproject.toml)" "Installing Python packages" install_python_packages "$group"
  sources=$(find CMakeLists.txt pyproject.toml cmake proto shared envs server client -type f ! -name '*.py*' -exec sha256sum {} + | sort
    find {shared,server,client}/python envs -name '*.py' | sort)
  once .venv/.built "$(sha256sum <<<"$sources")" "Building envring (a few minutes the first time)" \
    pip install --no-build-isolation --no-deps --editable . -Cbuild-dir=build/python \
    -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON
}

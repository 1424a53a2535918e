# The benchmarks behind ./dev, and the peers that they need. Each peer gets a virtual environment
# of its own, which sees the project's packages after its own.

# install_peer NAME [pip's arguments]
install_peer() {
  local folder=build/peers/$1 site='import site; print(site.getsitepackages()[0])'
  shift
  if [[ ! -f $folder/.installed ]]; then
    say "Installing $*"
    python -m venv --without-pip "$folder"
    echo "import site; site.addsitedir('$(python -c "$site")')" >"$("$folder/bin/python" -c "$site")/project.pth"
    "$folder/bin/python" -m pip install -q "$@" >"$folder/pip.log" 2>&1 && touch "$folder/.installed"
  fi
  if [[ -f $folder/.installed ]]; then
    PEERS+=(--python "$PWD/$folder/bin/python")
  else
    say "Left out, since it could not be installed: $* (see $folder/pip.log)"
  fi
}

bench() {
  PEERS=()
  if [[ ${1:-} != --help && ${1:-} != -h ]]; then
    install_peer envpool envpool
    # PufferLib's own package downloads files while it builds, and pins old versions of Gymnasium and
    # NumPy. This is a third party's package of its vector code, which needs none of its pins.
    install_peer pufferlib --no-deps pufferlib-core==3.0.23
    [[ $# -gt 0 && $* != *filling* && $* != *stepping* ]] || install_peer metaworld metaworld
  fi
  if [[ ${1:-} == *-v[0-9]* || ${1:-} == *[:/]* ]]; then
    envring bench "$@" "${PEERS[@]}"
  else
    python bench/run.py "$@" "${PEERS[@]}"
  fi
}

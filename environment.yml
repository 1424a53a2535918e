# What envring is built and tested with, for machines with no root or no apt:
#   conda env create -f environment.yml && conda activate envring && ./dev demo
# `./dev wheel` and the release workflow take their tools from here too.
name: envring
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - c-compiler
  - cxx-compiler
  - make
  - ccache
  - git
  # Only their headers are used, and FlatBuffers' compiler.
  - libboost-headers
  - flatbuffers
  - spdlog
  - cli11
  - tomlplusplus
  # MuJoCo draws through these where there is no GPU.
  - mesalib
  - libegl
  - libopengl
  - libgl
  # For the tests.
  - gtest
  - gmock
  - actionlint
  - bubblewrap

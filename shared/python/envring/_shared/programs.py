"""Where the package's C++ programs and headers are."""

import os

from envring import _core

_FOLDER = os.path.dirname(_core.__file__)
SERVER = os.path.join(_FOLDER, "envring-server")
WORKER = os.path.join(_FOLDER, "envring-worker")
BUILT_IN_ENVS = os.path.join(_FOLDER, "libenvring_envs.so")
CHECK = os.path.join(_FOLDER, "envring-check")


def get_include() -> str:
    """The folder to give a compiler, so that it finds <envring/env.hpp> and <envring/pool.h>."""
    return os.path.join(_FOLDER, "include")


def get_cmake_dir() -> str:
    """The folder to give CMake as envring_DIR, so that find_package(envring) finds the C++ client."""
    return os.path.join(_FOLDER, "cmake")

"""What a template imports for its workers to share: libraries only, and never the user's modules.

A start's time is in importing libraries. These ones keep no file, generator or thread from their
import that a fork would get wrong, but for the generators that entropy.py renews.
"""

import contextlib
import importlib
import os
import sys
import types
from collections.abc import Iterable
from typing import Any

from envring._envs.families import registry
from envring._server import forking
from envring._shared import threads
from envring._shared.imports import package_of
from envring._shared.pickling import MAIN_NAMES

_SHAREABLE = frozenset({
    "numpy", "scipy", "pandas", "sklearn", "matplotlib", "PIL", "cv2", "imageio", "yaml", "tqdm", "rich",
    "torch", "torchvision", "tensorboard", "jax", "flax", "optax", "stable_baselines3", "sb3_contrib",
    "gymnasium", "envring", *registry.LIBRARIES,
})  # fmt: skip
# Prefixes of the environment variables that those libraries read as they are imported.
_SETTINGS = ("OMP_", "MKL_", "OPENBLAS_", "CUDA_", "TORCH_", "JAX_", "XLA_", "MPL", *registry.VARIABLES)


def _homes(values: Iterable[Any]) -> set[str]:
    """The names of the modules among `values`, and of the modules that define its classes and functions."""
    homes = set()
    for value in values:
        if issubclass(type(value), types.ModuleType):
            homes.add(vars(value).get("__name__"))
        elif issubclass(type(value), type | types.FunctionType):
            homes.add(value.__module__)
    return {home for home in homes if isinstance(home, str)}


def needed_by(modules: Iterable[str], values: Iterable[Any]) -> list[str]:
    """In the trainer: the shareable modules that `modules` and `values` import, as far as their globals show."""
    skipped = {*sys.stdlib_module_names, *MAIN_NAMES}
    seen: set[str] = set()
    new = {*modules, *_homes(values)}
    while new := {name for name in new - seen if name in sys.modules and package_of(name) not in skipped}:
        seen |= new
        others = (sys.modules[name] for name in new if package_of(name) not in _SHAREABLE)
        new = _homes(value for module in others for value in list(getattr(module, "__dict__", {}).values()))
    return sorted(name for name in seen if package_of(name) in _SHAREABLE)


def load(modules: Iterable[str]) -> None:
    for name in modules:
        # A worker that needs the module gets the error from its own import.
        with contextlib.suppress(Exception):
            importlib.import_module(name)


def _open_files() -> set[tuple[str, str]]:
    files = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            files.add((fd, os.readlink(f"/proc/self/fd/{fd}")))
    return {(fd, path) for fd, path in files if path not in (os.devnull, "/dev/urandom")}


def load_for_forks(modules: Iterable[str]) -> bool:
    """Imports `modules`, and returns whether this process is still safe to fork: no new open files or threads."""
    missing = [name for name in modules if name not in sys.modules]
    if not missing:
        return True
    files = _open_files()
    load(missing)
    # Fork once before counting threads: OpenBLAS ends its threads at a fork, and restarts them when it needs them.
    if (pid := forking.fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    return _open_files() <= files and len(threads.names()) == 1


class Watch:
    """In a pool's first worker: finds the libraries that the template could import for the others."""

    def __init__(self) -> None:
        self._modules, self._settings = set(sys.modules), self._read_settings()

    @staticmethod
    def _read_settings() -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}

    def imported_since(self) -> list[str]:
        if self._read_settings() != self._settings:
            return []
        return [name for name in list(sys.modules) if name not in self._modules and package_of(name) in _SHAREABLE]

"""envring run: runs a program as Python would, with our classes in place of those they replace."""

import collections
import functools
import importlib
import importlib.util
import os
import runpy
import sys
from typing import Any

import gymnasium as gym

import envring
from envring._shared import patches
from envring._shared.imports import package_of, when_imported

_USAGE = """usage: envring run SCRIPT [ARGUMENTS]
       envring run -m MODULE [ARGUMENTS]

Runs a Python program with envring's classes in place of SB3's DummyVecEnv, SubprocVecEnv,
VecNormalize, VecFrameStack and VecVideoRecorder, and of Gymnasium's SyncVectorEnv, AsyncVectorEnv
and vector RecordVideo. PPO, A2C, TRPO, MaskablePPO and RecurrentPPO get rollouts that run ahead.
It replaces SuperSuit's concat_vec_envs_v1 too, where that uses several CPUs.
When the program ends, one line says which of them it has used.
Set ENVRING_BACKEND=python to keep every env in Python."""
_SB3 = {
    "A2C": "_ahead.algorithms",
    "PPO": "_ahead.algorithms",
    "DummyVecEnv": "_serial",
    "SubprocVecEnv": "_vec_env",
    "VecFrameStack": "_frame_stack",
    "VecNormalize": "_normalize",
    "VecVideoRecorder": "_video",
}
_made: collections.Counter[str] = collections.Counter()


def _count_instances(ours: Any) -> None:
    initialise = ours.__init__

    @functools.wraps(initialise)
    def counting(self: Any, *args: Any, **kwargs: Any) -> None:
        _made[ours.__name__] += 1
        initialise(self, *args, **kwargs)

    ours.__init__ = counting


def _summary() -> str:
    if _made:
        return "replaced " + ", ".join(name + f" ({count} times)" * (count > 1) for name, count in _made.items())
    return (
        "warning: nothing was replaced, since the program made none of the classes that `envring run --help` lists. "
        "Classes that it makes in processes of its own are not replaced."
    )


def _swap(package: str, ours: type) -> None:
    """Rebinds the class that `ours` derives from, wherever the package has imported it."""
    replaced = next(cls for cls in ours.__mro__[1:] if cls.__module__.startswith(package))
    _count_instances(ours)
    for name, module in list(sys.modules.items()):
        if package_of(name) == package and vars(module).get(replaced.__name__) is replaced:
            patches.keep(patches.swap(patches.Patch.CLASSES, module, replaced.__name__, ours))


def _swap_sb3(_: Any) -> None:
    # Import each submodule, since this may run in the middle of the import of envring.sb3.
    ours = {name: getattr(importlib.import_module(f"envring.sb3.{module}"), name) for name, module in _SB3.items()}
    for cls in ours.values():
        _swap("stable_baselines3", cls)
    # So that pickles of our VecNormalize name SB3's class.
    ours["VecNormalize"].__module__ = ours["VecNormalize"].__base__.__module__
    importlib.import_module("envring.sb3._loggers").close_superseded_everywhere()


def _swap_contrib(package: Any) -> None:
    mixin = importlib.import_module("envring.sb3._ahead.algorithms").RunningAhead
    for name in ("MaskablePPO", "RecurrentPPO", "TRPO"):
        cls = getattr(package, name)
        _swap("sb3_contrib", type(cls)(name, (mixin, cls), {"__module__": package.__name__}))


def _swap_supersuit(module: Any) -> None:
    """Replaces concat_vec_envs_v1 in its own module, from which SuperSuit's package then imports it."""
    in_place_of = importlib.import_module("envring.pettingzoo._supersuit").in_place_of
    ours = in_place_of(module.concat_vec_envs_v1, lambda: _made.update(["concat_vec_envs_v1"]))
    patches.keep(patches.swap(patches.Patch.CLASSES, module, "concat_vec_envs_v1", ours))


def swap_all() -> None:
    _swap("gymnasium", envring.AsyncVectorEnv)
    _swap("gymnasium", envring.SyncVectorEnv)
    if hasattr(gym.wrappers.vector, "RecordVideo"):  # not in every version that we support
        _swap("gymnasium", envring.RecordVideo)
    when_imported("stable_baselines3", _swap_sb3)
    when_imported("sb3_contrib", _swap_contrib)
    when_imported("supersuit.vector.vector_constructors", _swap_supersuit)


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        return print(_USAGE)
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        sys.exit(_USAGE)
    target = sys.argv[0]
    sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))
    if not (importlib.util.find_spec(package_of(target)) if is_module else os.path.exists(target)):
        sys.exit(f"envring: there is no {'module' if is_module else 'file'} called {target!r}")

    swap_all()
    pid = os.getpid()
    try:
        if is_module:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(target), run_name="__main__")
    finally:
        if os.getpid() == pid:
            print(f"envring: {_summary()}", file=sys.stderr)

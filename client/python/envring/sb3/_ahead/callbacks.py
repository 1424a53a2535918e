"""For how many steps the callbacks only watch.

A callback that watches reads a step's results, keeps plain data and writes logs. It does not stop the run, call the
envs, change the policy or draw from PyTorch's generator. At any other step, all envs must be level.
"""

import builtins
import collections
import inspect
import io
import itertools
import math
import os
import types
from typing import Any

import numpy as np

from envring._envs.saving.machinery import REPORTERS
from envring._envs.saving.object_kinds import module_of
from envring._rollouts.stack import Obstacle
from envring._rollouts.stock import home_of, is_a_librarys
from envring._shared.imports import package_of
from envring.sb3._ahead.outlines import COUNTERS, TESTED, Path, outline_of

_OF_EACH_STEP = ("on_step", "update_locals", "update_child_locals")
_READABLE = {
    "locals": (TESTED, "actions", "clipped_actions", "dones", "infos", "log_probs", "n_steps", "rewards", "values"),
    "model": ("ep_info_buffer", "ep_success_buffer", "logger", "n_envs", "num_timesteps"),
    "training_env": ("num_envs",),
}
_PACKAGES = frozenset({"_csv", "collections", "csv", "json", "math", "numpy", "statistics", "time", *REPORTERS})
_LOGGERS = ("stable_baselines3.common.logger", "torch.utils.tensorboard")
_BUILT_IN = frozenset({
    "abs", "all", "any", "bool", "dict", "enumerate", "float", "int", "isinstance", "len", "list", "max", "min", "open",
    "print", "range", "reversed", "round", "set", "sorted", "str", "sum", "tuple", "zip",
})  # fmt: skip
_DATA = (type(None), int, float, str, bytes, np.generic, io.IOBase, os.PathLike)


class _Unknown(Exception):
    """The text says what a callback does that may be more than to watch."""


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Of a container it looks at the first items, since a callback's history may be long."""
    if isinstance(value, dict | list | tuple | set | collections.deque):
        items = itertools.islice(value.values() if isinstance(value, dict) else value, 32)
        return depth < 4 and all(_is_plain(item, depth + 1) for item in items)
    if isinstance(value, np.ndarray):  # which must not be memory that the envs share
        return not value.dtype.hasobject and (
            value.base is None or (type(value.base) is np.ndarray and _is_plain(value.base))
        )
    named = value if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) else type(value)
    module = value.__name__ if isinstance(value, types.ModuleType) else module_of(named)
    return isinstance(value, _DATA) or package_of(module) in _PACKAGES or module.startswith(_LOGGERS)


class _Reading:
    """Follows a callback's _on_step(), and the functions that it calls."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self._met: set[Any] = set()
        self._assigned: set[Path] = set()
        self._periods: list[tuple[str, int | str]] = []

    def quiet_steps(self) -> float:
        callback = self._callback
        if not self._follow(callback._on_step):
            raise _Unknown("may stop the run at any step")
        steps = math.inf
        for counter, given in self._periods:
            period = getattr(callback, given) if isinstance(given, str) else given
            if {("self", given), ("self", counter)} & self._assigned or not isinstance(period, int | float | np.number):
                raise _Unknown(f"acts at steps that depend on self.{given}")
            now, stride = (callback.n_calls, 1) if counter == COUNTERS[0] else _timesteps_of(callback)
            if period != int(period):
                return 1
            if period := abs(int(period)):
                steps = min(steps, _steps_to_a_multiple(now, stride, period))
        return steps

    def _follow(self, code: Any) -> bool:
        """Returns whether it always returns True."""
        is_a_method = getattr(code, "__self__", None) is self._callback
        function = code.__func__ if is_a_method else code
        outline = outline_of(function, is_a_method) if type(function) is types.FunctionType else None
        if outline is None:
            raise _Unknown(f"runs {getattr(code, '__name__', 'code')}, whose source cannot be followed")
        if function not in self._met:
            self._met.add(function)
            self._periods += outline.periods
            self._assigned |= outline.assigned
            for path in sorted(outline.paths, key=str):
                if not (self._is_own(path) if is_a_method and path[0] == "self" else self._is_global(path, function)):
                    raise _Unknown(f"uses {'.'.join(map(str, path[:3]))} at every step")
        return outline.goes_on

    def _is_own(self, path: Path) -> bool:
        name, rest = path[1:2], path[2:3]
        if not name or name[0] in ("globals", "parent"):
            return False
        if name[0] in _READABLE:
            return bool(rest) and rest[0] in _READABLE[name[0]] and path[:3] not in self._assigned
        value = inspect.getattr_static(self._callback, name[0], None)
        if type(value) is types.FunctionType:
            self._follow(getattr(self._callback, name[0]))
            return True
        return name[0] == "logger" or _is_plain(value)

    def _is_global(self, path: Path, function: Any) -> bool:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        name = path[0]
        value = cells[name].cell_contents if name in cells else function.__globals__.get(name, vars(builtins).get(name))
        if value is vars(builtins).get(name):
            return name in _BUILT_IN or (isinstance(value, type) and issubclass(value, Exception))
        if type(value) is types.FunctionType and not _is_plain(value):
            self._follow(value)
            return True
        return _is_plain(value)


def _timesteps_of(callback: Any) -> tuple[int, int]:
    return int(callback.model.num_timesteps), callback.model.n_envs


def _steps_to_a_multiple(now: int, stride: int, period: int) -> float:
    """The least k above 0 for which now + k * stride is a multiple of the period."""
    common = math.gcd(stride, period)
    if now % common:
        return math.inf
    period //= common
    return -now // common * pow(stride // common, -1, period) % period or period


def _each_in(callback: Any) -> list[Any]:
    """The callbacks in a list, and in lists inside it."""
    is_a_list = callback._on_step.__qualname__ in ("CallbackList._on_step", "_Run._on_step")
    if is_a_list and all(is_a_librarys(getattr(callback, name)) for name in ("_on_step", *_OF_EACH_STEP)):
        return [one for inner in callback.callbacks for one in _each_in(inner)]
    return [callback]


def _quiet_steps_of(callback: Any) -> float:
    for name in _OF_EACH_STEP:
        if not is_a_librarys(getattr(callback, name)):
            raise _Unknown(f"has its own {name}()")
    is_sb3s = home_of(callback._on_step) == "stable_baselines3.common.callbacks"
    now, stride = _timesteps_of(callback)
    match callback._on_step.__qualname__.partition(".")[0] if is_sb3s else None:
        case "ProgressBarCallback":
            return math.inf
        case "ConvertCallback" if callback.callback is None:
            return math.inf
        case "ConvertCallback":
            raise _Unknown("is a function, which may do anything")
        case "EveryNTimesteps":
            return max(1, np.ceil((callback.last_time_trigger + callback.n_steps - now) / stride))
        case "StopTrainingOnMaxEpisodes":
            return max(1, np.ceil((callback._total_max_episodes - callback.n_episodes) / stride))
    return _Reading(callback).quiet_steps()


def quiet_steps(callback: Any) -> tuple[float, list[Obstacle]]:
    """The number of the first step from now at which a known callback may act, and the callbacks that are not known."""
    steps, doubts, each = math.inf, [], _each_in(callback)
    for place, one in enumerate(each):
        try:
            if any(one is earlier for earlier in each[:place]):
                raise _Unknown("is called twice in a step")
            steps = min(steps, _quiet_steps_of(one))
        except _Unknown as unknown:
            name = getattr(getattr(one, "callback", None), "__name__", type(one).__name__)
            advice = "Move that into _on_rollout_end(), or under `if self.n_calls % period == 0`."
            doubts.append(Obstacle(f"The callback {name} {unknown}. {advice}", True))
    return steps, doubts

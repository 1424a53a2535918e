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
from envring.sb3._ahead.outlines import COUNTERS, TESTED, Outline, Path, outline_of

_OF_EACH_STEP = ("on_step", "update_locals", "update_child_locals")
_LOCALS = (
    TESTED,
    "actions",
    "clipped_actions",
    "dones",
    "infos",
    "log_probs",
    "n_steps",
    "new_obs",
    "rewards",
    "values",
)
_OF_THE_MODEL = (
    "_current_progress_remaining",
    "_total_timesteps",
    "ep_info_buffer",
    "ep_success_buffer",
    "logger",
    "n_envs",
    "num_timesteps",
)
_OF_THE_UPDATE = (
    "ent_coef",
    "gae_lambda",
    "gamma",
    "learning_rate",
    "max_grad_norm",
    "target_kl",
    "vf_coef",
)  # no action depends on these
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


def _global_of(function: Any, name: str) -> Any:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    return cells[name].cell_contents if name in cells else function.__globals__.get(name, vars(builtins).get(name))


class _Reading:
    """Follows a callback's _on_step(), and the functions that it calls."""

    def __init__(self, callback: Any) -> None:
        self._callback = callback
        self._outlines: dict[Any, Outline] = {}

    def quiet_steps(self) -> float:
        callback, outlines = self._callback, self._outlines.values()
        if not self._follow(callback._on_step):
            raise _Unknown("may stop the run at any step")
        read = {path[2] for outline in outlines for path in outline.paths if path[:2] == ("self", "locals")}
        inputs = read & {"new_obs", *["dones"] * hasattr(callback.model.policy, "lstm_actor")}  # the policy's next
        if inputs and any(outline.may_write for outline in outlines):
            raise _Unknown(f"may change self.locals[{min(inputs)!r}]")
        assigned = {path for outline in outlines for path in outline.assigned}
        periods = ((function, *period) for function, outline in self._outlines.items() for period in outline.periods)
        return min((self._steps_to(*period, assigned) for period in periods), default=math.inf)

    def _steps_to(self, function: Any, counter: str, given: int | Path, assigned: set[Path]) -> float:
        callback = self._callback
        period: Any = given
        if isinstance(given, tuple):
            if changed := {given, ("self", counter)} & assigned:
                raise _Unknown(f"acts at steps that depend on {'.'.join(min(changed))}")
            period = getattr(callback, given[1], None) if given[1:] else _global_of(function, given[0])
        if period in (None, 0, math.inf):
            return math.inf
        now, stride = (callback.n_calls, 1) if counter == COUNTERS[0] else _timesteps_of(callback)
        return 1 if period % 1 else _steps_to_a_multiple(now, stride, abs(int(period)))

    def _follow(self, code: Any) -> bool:
        """Returns whether it always returns True."""
        is_a_method = getattr(code, "__self__", None) is self._callback
        function = code.__func__ if is_a_method else code
        outline = outline_of(function, is_a_method) if type(function) is types.FunctionType else None
        if outline is None or not _is_plain([function.__defaults__, function.__kwdefaults__]):
            name = getattr(code, "__name__", "code")
            causes = "no source, or an import, a default object or a method that may draw"
            raise _Unknown(f"runs {name}(), which has {causes}")
        if function in self._outlines:
            return outline.goes_on
        self._outlines[function] = outline
        for path in sorted(outline.paths, key=str):
            is_own = is_a_method and path[0] == "self"
            if not (self._is_own(path, outline) if is_own else self._is_global(path[0], function)):
                raise _Unknown(f"uses {'.'.join(map(str, path[:3]))}, which may be more than to watch")
        parents = (
            getattr(super(_global_of(function, "__class__"), self._callback), name) for name in outline.inherited
        )
        return all([outline.goes_on, *(self._follow(one) or one.__name__ != "_on_step" for one in parents)])

    def _is_own(self, path: Path, outline: Outline) -> bool:
        match path[1:]:
            case ("locals", name, *_):
                return name in _LOCALS
            case ("model", name, *_):
                return name in _OF_THE_UPDATE or (name in _OF_THE_MODEL and path[:3] not in outline.assigned)
            case ("logger", *_) | ("training_env", "num_envs"):
                return True
            case (name, *_) if name not in ("globals", "locals", "model", "parent", "training_env"):
                if type(value := inspect.getattr_static(self._callback, name, None)) is types.FunctionType:
                    self._follow(getattr(self._callback, name))
                elif not _is_plain(value):
                    raise _Unknown(f"uses self.{name}, which holds more than numbers, texts and NumPy's arrays")
                return True
        return False

    def _is_global(self, name: str, function: Any) -> bool:
        value = _global_of(function, name)
        if name in vars(builtins) and value is vars(builtins)[name]:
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
        except Exception as error:
            unknown = error if isinstance(error, _Unknown) else f"could not be read ({error!r})"
            name = getattr(getattr(one, "callback", None), "__name__", type(one).__name__)
            advice = "Do that in _on_rollout_end(), or only `if self.n_calls % period == 0`."
            doubts.append(Obstacle(f"The callback {name} {unknown}. {advice}", True))
    return steps, doubts

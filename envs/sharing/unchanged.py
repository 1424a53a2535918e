"""Whether a layer is a library's own unchanged class, and holds nothing of the user's but proven formulas."""

import _thread
import collections
import enum
import functools
import inspect
import sys
import types
from typing import Any

import numpy as np
from envring._envs.families import registry
from envring._envs.wrappers import formulas
from envring._shared.imports import package_of
from envring._shared.patches import unpatched

# The modules whose envs and wrappers keep all their state in their own objects.
SELF_CONTAINED = (
    *registry.MODULES,
    "gymnasium.core",
    "gymnasium.wrappers.",
    "mpe2.",
    "pettingzoo.utils.",
    "rl_zoo3.gym_patches",
    "sb3_contrib.common.wrappers.time_feature",
    "stable_baselines3.common.monitor",
)
# The packages whose functions those modules import, and whose objects their layers hold.
_LIBRARIES = frozenset({*map(package_of, SELF_CONTAINED), *registry.LIBRARIES, "numpy", "scipy", "typing_extensions"})
# These wrappers draw during a step, into the one window or GL context that a process has.
_DRAWING = ("AddRenderObservation", "HumanRendering", "RecordVideo", "RenderCollection")
_CONSTANTS = (bool, int, float, str, bytes, type(None), np.generic, np.dtype, enum.Enum, _thread.LockType)
_PURE_FUNCTIONS = (abs, bool, float, int, np.clip)


def _home(function: types.FunctionType) -> str:
    """The module of its code. `__module__` would be that of any function that it wraps."""
    return str(function.__globals__.get("__name__"))


def _is_librarys(module: str) -> bool:
    return package_of(module) in _LIBRARIES or package_of(module) in sys.stdlib_module_names


def _is_librarys_member(member: Any) -> bool:
    if isinstance(member, property):
        return _is_librarys_member(member.fget) and _is_librarys_member(member.fset)
    if isinstance(member, staticmethod | classmethod | functools._lru_cache_wrapper):
        return _is_librarys_member(member.__wrapped__)
    if isinstance(member, functools.partial):
        return all(map(_is_librarys_member, filter(_may_run, (member.func, *member.args, *member.keywords.values()))))
    if isinstance(member, types.FunctionType):
        return _is_librarys(_home(member)) and _is_librarys_member(getattr(member, "__wrapped__", None))
    if isinstance(member, type):
        return _is_librarys(member.__module__)
    is_bound = isinstance(member, types.MethodType)
    return not is_bound and package_of(type(member).__module__) in (*_LIBRARIES, "builtins", "types", "typing")


@functools.cache
def is_unchanged_class(cls: type) -> bool:
    """Whether it is one of the self-contained classes, with no code of the user's in it or in its module."""
    if not cls.__module__.startswith(SELF_CONTAINED) or cls.__name__ in _DRAWING:
        return False
    for base in (base for base in cls.__mro__ if package_of(base.__module__) not in sys.stdlib_module_names):
        members = (*unpatched(base).values(), *vars(sys.modules[base.__module__]).values())
        if not _is_librarys(base.__module__) or not all(map(_is_librarys_member, filter(_may_run, members))):
            return False
    return True


def _may_run(member: Any) -> bool:
    return callable(member) or inspect.ismethoddescriptor(member) or inspect.isdatadescriptor(member)


def holds_only_known(value: Any, stack: list[Any], proven: list[Any]) -> bool:
    """Whether a layer of `stack` may hold this value. It adds the formulas that it finds to `proven`."""
    if isinstance(value, _CONSTANTS) or any(value is known for known in (*stack, *_PURE_FUNCTIONS)):
        return True
    if isinstance(value, np.ndarray):
        return value.dtype != object
    if type(value) in (list, tuple, set, dict, collections.deque, collections.defaultdict):
        items = value.values() if isinstance(value, dict) else value
        return all(type(item) in _CONSTANTS or holds_only_known(item, stack, proven) for item in items)
    if isinstance(value, types.FunctionType) and _home(value).startswith(SELF_CONTAINED):
        return all(holds_only_known(cell.cell_contents, stack, proven) for cell in value.__closure__ or ())
    if formulas.prove(value, []):
        proven.append(value)
        return True
    if isinstance(value, types.ModuleType):
        return package_of(value.__name__) in _LIBRARIES
    if isinstance(value, type):
        return issubclass(value, np.generic) or value.__module__.startswith(SELF_CONTAINED)
    if callable(value):
        return isinstance(value, np.ufunc) and vars(np).get(value.__name__) is value
    return package_of(type(value).__module__) in _LIBRARIES

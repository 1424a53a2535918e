"""Whether a user's wrapper plainly touches nothing but itself and the env under it, so that it can share a process."""

import dis
import itertools
import types
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.recognition import codes_in

_MODULES = ("gymnasium", "math", "numpy")
_BUILT_INS = frozenset({
    "ValueError", "abs", "all", "any", "bool", "dict", "enumerate", "float", "int", "isinstance", "len", "list", "max",
    "min", "range", "round", "str", "sum", "super", "tuple", "zip",
})  # fmt: skip
# Of those modules: what has state, or reaches files.
_STATEFUL = ("ctypeslib", "envs", "load", "logger", "make", "memmap", "random", "regist", "save", "set", "test")
# Of any object: what leads to a class, to what envs share, or to a window.
_SHARED = ("metadata", "render", "spec", "tofile")


def _is_fixed(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_fixed, value))
    return type(value) in (bool, int, float, str, type(None)) or isinstance(value, np.number | np.bool_)


def _loads_harmlessly(function: types.FunctionType, name: str, then: dis.Instruction, seen: set[Any]) -> bool:
    if name not in function.__globals__:
        return name in _BUILT_INS
    value = function.__globals__[name]
    if isinstance(value, types.ModuleType):
        takes_a_member = then.opname in ("LOAD_ATTR", "LOAD_METHOD") and not then.argval.startswith(_STATEFUL)
        return value.__name__ in _MODULES and takes_a_member
    return _is_fixed(value) or _is_contained(value, seen)


def _is_contained(function: Any, seen: set[Any]) -> bool:
    if type(function) is not types.FunctionType:
        return False
    if function in seen:
        return True
    seen.add(function)
    free = function.__code__.co_freevars
    cells = [
        cell.cell_contents for name, cell in zip(free, function.__closure__ or (), strict=True) if name != "__class__"
    ]
    if not all(map(_is_fixed, (*cells, function.__defaults__, *(function.__kwdefaults__ or {}).values()))):
        return False
    for code in codes_in(function.__code__):
        if any(name in _SHARED or (name.startswith("__") and name != "__init__") for name in code.co_names):
            return False
        for this, then in itertools.pairwise(dis.get_instructions(code)):
            if this.opname in ("STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME"):
                return False
            if this.opname == "STORE_DEREF" and this.argval in free:
                return False
            if this.opname == "LOAD_GLOBAL" and not _loads_harmlessly(function, this.argval, then, seen):
                return False
    return True


def is_self_contained(wrapper: gym.Env) -> bool:
    """Its code uses only NumPy's arithmetic and constants, and what it was given cannot be changed."""
    own = (cls for cls in type(wrapper).__mro__ if cls.__module__ not in ("gymnasium.core", "typing", "builtins"))
    members = [member for cls in own for name, member in vars(cls).items() if callable(member) or name[:2] != "__"]
    parts = (part for one in members for part in ((one.fget, one.fset) if isinstance(one, property) else (one,)))
    held = (value for name, value in vars(wrapper).items() if name not in ("env", "_cached_spec"))
    seen: set[Any] = set()
    return all(_is_fixed(value) or isinstance(value, gym.Space) for value in held) and all(
        _is_fixed(part) or _is_contained(part, seen) for part in parts
    )

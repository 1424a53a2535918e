"""Tells a library's own objects from those that the user has changed."""

import functools
import types
from typing import Any

from envring._envs.saving.object_kinds import is_a_library, module_of
from envring._shared.imports import package_of

_KNOWN = frozenset({"abc", "builtins", "envring", "gymnasium", "sb3_contrib", "stable_baselines3", "torch", "typing"})


def home_of(method: Any) -> str:
    """The module whose code a function or a method is, whatever name a decorator has given it."""
    return str(getattr(method, "__globals__", {}).get("__name__"))


def is_a_librarys(method: Any) -> bool:
    return package_of(home_of(method)) in _KNOWN


@functools.lru_cache(256)
def _library_class(cls: Any) -> type | None:
    """The library's class that `cls` is, or to which it only adds a constructor."""
    for base in cls.__mro__:
        is_known = package_of(module_of(base)) in _KNOWN
        for name, member in vars(base).items():
            is_code = type(member) in (types.FunctionType, property, staticmethod, classmethod) and name != "__init__"
            is_patched = type(member) is types.FunctionType and not is_a_library(home_of(member))
            if is_code and (not is_known or (is_patched and not is_a_librarys(member))):
                return None
    return next(base for base in cls.__mro__ if package_of(module_of(base)) in _KNOWN)


def stock_name(obj: Any) -> str | None:
    """The name of the library's class whose methods `obj` has, all unchanged."""
    cls = _library_class(obj.__class__)
    if cls is None or any(type(getattr(cls, name, None)) is types.FunctionType for name in vars(obj)):
        return None
    return cls.__name__

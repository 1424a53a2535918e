"""The state that users' code keeps outside its objects: in its classes, its globals and its modules."""

import collections
import contextvars
import enum
import functools
import io
import os
import random
import types
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from envring._envs.saving import object_kinds
from envring._envs.saving.kind import Contents

CONSTANTS = (type(None), int, float, str, bytes, frozenset, range, np.generic)
_DATA = (dict, list, set, collections.deque, np.ndarray, np.random.Generator, np.random.RandomState, random.Random)


def _is_the_trainers(value: Any) -> bool:
    names = {f"{object_kinds.module_of(cls)}.{cls.__name__}" for cls in type(value).__mro__}
    classes = ("base_class.BaseAlgorithm", "vec_env.base_vec_env.VecEnv", "callbacks.BaseCallback")
    return issubclass(type(value), gym.vector.VectorEnv) or any(
        f"stable_baselines3.common.{c}" in names for c in classes
    )


class Namespace:
    """A class, or those of a module's globals that some code uses."""

    def __init__(self, holder: Any, is_a_librarys: bool) -> None:
        self._holder, self._is_a_librarys = holder, is_a_librarys
        self.names: set[str] = set()
        self._first = {name: value for name, value in self._all().items() if not self._may_change(value)}

    def _all(self) -> dict[str, Any]:
        own = self._holder if type(self._holder) is dict else vars(self._holder)
        return {name: value for name, value in list(own.items()) if not name.startswith(("__", "_abc_"))}

    def values(self) -> dict[str, Any]:
        is_used = self.names.__contains__ if type(self._holder) is dict else "metadata".__ne__
        return {name: value for name, value in self._all().items() if is_used(name)}

    def _may_change(self, value: Any) -> bool:
        """Whether `value` may change in place.

        In a library only plain data counts, since the rest is mostly its machinery.
        """
        cls = type(value)
        if cls is contextvars.ContextVar or (issubclass(cls, np.ndarray) and not value.flags.writeable):
            return False
        if issubclass(cls, _DATA) or object_kinds.is_handle(value):
            return True
        if cls in (types.MethodType, types.BuiltinMethodType, functools.partial):
            return any(
                map(self._may_change, (value.args, value.keywords) if cls is functools.partial else [value.__self__])
            )
        is_code = (
            issubclass(cls, type | types.ModuleType)
            or hasattr(cls, "__get__")
            or object_kinds.module_of(cls) == "typing"
        )
        if self._is_a_librarys or is_code or issubclass(cls, (*CONSTANTS, enum.Enum)) or _is_the_trainers(value):
            return False
        if issubclass(cls, tuple):
            return any(map(self._may_change, value))
        return not callable(value) or object_kinds.is_all_attributes(value)

    def state(self) -> dict[str, Any]:
        """The values that may change in place, and the constants that were replaced."""

        def is_state(name: str, value: Any) -> bool:
            is_replaced = value is not self._first.get(name, ...)
            return self._may_change(value) or (
                is_replaced and issubclass(type(value), (*CONSTANTS, tuple, enum.Enum, np.ndarray))
            )

        return {name: value for name, value in self.values().items() if is_state(name, value)}

    def set_state(self, state: dict[str, Any]) -> None:
        undone = {name: self._first[name] for name in self.state() if name in self._first}
        for name, value in {**undone, **state}.items():
            if type(self._holder) is dict:
                self._holder[name] = value
            elif vars(self._holder).get(name, ...) is not value:
                setattr(self._holder, name, value)


class LateNamespace(Namespace):
    """One that is first met at a save or a restore, when it is too late to see what has changed since the start.

    So all its numbers count. Texts count only if code assigns them, since the others are often a machine's paths.
    """

    def __init__(self, holder: Any, is_installed: bool, stored: set[str]) -> None:
        """`stored` has the names that any followed code assigns."""
        super().__init__(holder, False)
        self._is_installed, self._stored, self._first = is_installed, stored, {}
        self._tried: dict[str, tuple[Any, bool]] = {}

    def _can_be_saved(self, name: str, value: Any) -> bool:
        if name not in self._tried or self._tried[name][0] is not value:
            self._tried[name] = value, type(value) is types.ModuleType or _pickles(value)
        return self._tried[name][1]

    def state(self) -> dict[str, Any]:
        """A library's locks and connections are left out. If it makes one on first use, so is all that says so."""
        state = {
            name: value
            for name, value in super().state().items()
            if name in self._stored or not issubclass(type(value), (str, bytes, tuple, type(None), os.PathLike))
        }
        odd = {name for name, value in state.items() if self._is_installed and not self._can_be_saved(name, value)}
        return {} if odd & self._stored else {name: value for name, value in state.items() if name not in odd}


def _pickles(value: Any) -> bool:
    try:
        cloudpickle.dump(value, io.BytesIO(), buffer_callback=lambda _: None)
    except Exception:
        return False
    return not object_kinds.is_handle(value)


class Names(object_kinds.Instance):
    def attributes(self, obj: Any) -> Contents:
        return obj.state()

    def origin(self, obj: Any) -> Any:
        return None

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        obj.set_state(contents)

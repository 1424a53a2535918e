"""The state that users' code keeps outside its objects: in its classes, its globals and its modules."""

import collections
import dis
import enum
import functools
import random
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.families import registry
from envring._envs.saving import object_kinds
from envring._envs.saving.kind import Contents
from envring._shared.imports import codes_in, names_in, package_of
from envring._shared.pickling import MAIN_NAMES

# Libraries whose code keeps no state outside its objects.
_KNOWN = (
    "abc",
    *map(package_of, registry.MODULES),
    "builtins",
    "envring",
    "gymnasium",
    "pettingzoo",
    "rl_zoo3",
    "sb3_contrib",
    "stable_baselines3",
    "typing",
)
# From Python 3.14 on, a class's annotations are a function, which captures the class's own __dict__.
_UNFOLLOWED = ("render", "__repr__", "__annotate__", "__annotate_func__")
_CONSTANTS = (type(None), int, float, str, bytes, frozenset, range, np.generic)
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
        if issubclass(cls, np.ndarray) and not value.flags.writeable:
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
        if self._is_a_librarys or is_code or issubclass(cls, (*_CONSTANTS, enum.Enum)) or _is_the_trainers(value):
            return False
        if issubclass(cls, tuple):
            return any(map(self._may_change, value))
        return not callable(value) or object_kinds.is_all_attributes(value)

    def state(self) -> dict[str, Any]:
        """The values that may change in place, and the constants that were replaced."""

        def is_state(name: str, value: Any) -> bool:
            is_replaced = value is not self._first.get(name, ...)
            return self._may_change(value) or (
                is_replaced and issubclass(type(value), (*_CONSTANTS, tuple, enum.Enum, np.ndarray))
            )

        return {name: value for name, value in self.values().items() if is_state(name, value)}

    def set_state(self, state: dict[str, Any]) -> None:
        undone = {name: self._first[name] for name in self.state() if name in self._first}
        for name, value in {**undone, **state}.items():
            if type(self._holder) is dict:
                self._holder[name] = value
            elif vars(self._holder).get(name, ...) is not value:
                setattr(self._holder, name, value)


class Names(object_kinds.Instance):
    def attributes(self, obj: Any) -> Contents:
        return obj.state()

    def origin(self, obj: Any) -> Any:
        return None

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        obj.set_state(contents)


@functools.lru_cache(4096)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str], list[str]]:
    """The globals that `code` uses, the modules that it imports, and all its names."""
    instructions = [one for each in codes_in(code) for one in dis.get_instructions(each)]
    imported = [one.argval for one in instructions if one.opname == "IMPORT_NAME"]
    used = {one.argval for one in instructions if one.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")}
    return sorted(used), imported, sorted(names_in(code))


def _function_in(member: Any) -> Any:
    kind = type(member)
    names = {property: "fget", functools.cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}
    return getattr(member, names[kind]) if kind in names else member


def _has_state(function: Any) -> bool:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    captures = set(function.__code__.co_freevars) - {"__class__"}
    return bool(captures or vars(function)) or not all(issubclass(type(one), _CONSTANTS) for one in defaults)


class Finder:
    """Follows code to all that it names. A library's code is followed only within the module where that began."""

    def __init__(self) -> None:
        self.roots: dict[str, Any] = {}  # Namespaces and functions, by their labels
        self.classes: list[type] = []
        self._met: dict[int, Any] = {}
        self._scopes: dict[int, Namespace] = {}

    @property
    def count(self) -> int:
        return len(self._met)

    def follow(self, start: Any, into_a_library: bool) -> None:
        """Follows the code of `start`, which is a class, a function or a module."""
        if type(start) is types.ModuleType:
            if id(start) not in self._met and not object_kinds.is_a_library(start.__name__):
                self._met[id(start)] = start
                self._use(vars(start), list(vars(start)))
            return
        queue = collections.deque((one, into_a_library) for one in getattr(start, "__mro__", [start]))
        while queue:
            code, is_wanted = queue.popleft()
            module = object_kinds.module_of(code)
            if id(code) in self._met or package_of(module) in _KNOWN or hasattr(code, object_kinds.SAVE):
                continue
            if is_wanted or not object_kinds.is_a_library(module):
                self._met[id(code)] = code
                named = self._class(code) if isinstance(code, type) else self._function(code)
                for value in (one for one in named if issubclass(type(one), type | types.FunctionType)):
                    is_near = type(value) is types.FunctionType and object_kinds.module_of(value) == module
                    queue += ((one, is_near) for one in getattr(value, "__mro__", [value]))

    def _add(self, label: str, root: Any) -> Any:
        labels = (label if number == 1 else f"{label}#{number}" for number in range(1, len(self.roots) + 2))
        return self.roots.setdefault(next(free for free in labels if free not in self.roots), root)

    def _class(self, cls: type) -> Iterator[Any]:
        self.classes.append(cls)
        if not issubclass(cls, enum.Enum):
            self._add(f"class {cls.__name__}", Namespace(cls, object_kinds.is_a_library(object_kinds.module_of(cls))))
        return (_function_in(member) for name, member in vars(cls).items() if name not in _UNFOLLOWED)

    def _use(self, scope: dict[str, Any], names: Iterable[str]) -> list[Any]:
        if id(scope) not in self._scopes:
            module = str(scope.get("__name__"))
            label = f"module {'__main__' if module in MAIN_NAMES else module}"
            self._scopes[id(scope)] = self._add(label, Namespace(scope, object_kinds.is_a_library(module)))
        self._scopes[id(scope)].names.update(names)
        return [scope[name] for name in names if name in scope]

    def _function(self, function: Any) -> list[Any]:
        if object_kinds.is_a_decorators(function):
            return [vars(function).get("__wrapped__"), *vars(function).get("registry", {}).values()]
        used, imported, names = _names_in(function.__code__)
        if _has_state(function) or "." not in function.__qualname__:  # a top-level function may yet get attributes
            self._add(f"{function.__qualname__}()", function)
        values = self._use(function.__globals__, used) if used else []
        values += filter(None, map(sys.modules.get, imported))
        for value in values:  # the list grows, for a module in a package
            is_new = sum(value is other for other in values) == 1
            if type(value) is types.ModuleType and is_new and not object_kinds.is_a_library(value.__name__):
                values += self._use(vars(value), names)
        return values

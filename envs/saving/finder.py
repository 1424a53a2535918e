"""Follows an env's code to the classes, functions and modules that may hold its state.

The user's own code and the env's own module are followed when the env is made. Code that is installed or imported later
is followed at a save or a restore, so that a program that takes no snapshot does not wait for it.
"""

import collections
import enum
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from envring._envs.saving import machinery, object_kinds, reach
from envring._envs.saving.namespaces import CONSTANTS, LateNamespace, Namespace
from envring._envs.saving.object_kinds import is_a_library, module_of
from envring._shared.imports import package_of
from envring._shared.pickling import MAIN_NAMES

LATE_MODULE = "late module "  # begins the label of a module that a restore may have to import


def _has_state(function: Any) -> bool:
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    captures = set(function.__code__.co_freevars) - {"__class__"}
    return bool(captures or vars(function)) or not all(issubclass(type(one), CONSTANTS) for one in defaults)


class Finder:
    def __init__(self) -> None:
        self.roots: dict[str, Any] = {}  # Namespaces and functions, by their labels, which snapshots store
        self.classes: list[type] = []
        self.is_late = False
        self._met: dict[int, Any] = {}
        self._by_holder: dict[int, Any] = {}  # the roots again, by the id of their class, function or globals
        self._stored: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._met)

    def follow_again(self) -> None:
        """From now on, follows all code that is not machinery. Code that was met may lead further now."""
        self.is_late, met, self._met = True, self._met, {}
        for code in met.values():
            self.follow(code, True)

    def _is_left_out(self, module: str) -> bool:
        return machinery.is_machinery(module) if self.is_late else is_a_library(module)

    def follow(self, start: Any, into_a_library: bool) -> None:
        """Follows the code of `start`, which is a class, a function or a module."""
        if type(start) is types.ModuleType:
            if id(start) not in self._met and not self._is_left_out(start.__name__):
                self._met[id(start)] = start
                self._use(vars(start), list(vars(start)))
            return
        queue = collections.deque((one, into_a_library) for one in getattr(start, "__mro__", [start]))
        while queue:
            code, is_wanted = queue.popleft()
            module = module_of(code)
            if id(code) in self._met or package_of(module) in machinery.KNOWN or hasattr(code, object_kinds.SAVE):
                continue
            if is_wanted or not self._is_left_out(module):
                self._met[id(code)] = code
                named = self._class(code) if isinstance(code, type) else self._function(code)
                for value in (one for one in named if issubclass(type(one), type | types.FunctionType)):
                    is_near = type(value) is types.FunctionType and module_of(value) == module
                    queue += ((one, is_near) for one in getattr(value, "__mro__", [value]))

    def _add(self, holder: Any, label: str, late_label: str, module: str | None) -> Any:
        """Makes a root of a function, or with `module` of the names in a class or in globals."""
        if id(holder) not in self._by_holder:
            root = holder
            if module is not None and self.is_late:
                root = LateNamespace(holder, is_a_library(module), self._stored)
            elif module is not None:
                root = Namespace(holder, is_a_library(module))
            label = late_label if self.is_late else label
            labels = (label if number == 1 else f"{label}#{number}" for number in range(1, len(self.roots) + 2))
            self._by_holder[id(holder)] = self.roots[next(free for free in labels if free not in self.roots)] = root
        return self._by_holder[id(holder)]

    def _class(self, cls: type) -> Iterator[Any]:
        self.classes += [] if self.is_late else [cls]
        if not issubclass(cls, enum.Enum):
            self._add(cls, f"class {cls.__name__}", f"late class {_home_of(cls)}.{cls.__qualname__}", module_of(cls))
        return (reach.function_in(member) for name, member in vars(cls).items() if name not in reach.UNFOLLOWED)

    def _use(self, scope: dict[str, Any], names: Iterable[str]) -> list[Any]:
        module = str(scope.get("__name__"))
        name = "__main__" if module in MAIN_NAMES else module
        self._add(scope, f"module {name}", LATE_MODULE + name, module).names.update(names)
        return [scope[name] for name in names if name in scope]

    def _function(self, function: Any) -> list[Any]:
        if object_kinds.is_a_decorators(function):
            return [vars(function).get("__wrapped__"), *vars(function).get("registry", {}).values()]
        names, label = reach.names_of(function.__code__), f"{function.__qualname__}()"
        self._stored |= names.stored
        is_top_level = "." not in function.__qualname__  # such a function may yet get attributes
        if not (self.is_late and is_a_library(module_of(function))) and (is_top_level or _has_state(function)):
            self._add(function, label, f"late {_home_of(function)}.{label}", None)
        values = self._use(function.__globals__, names.globals) if names.globals else []
        imported = reach.modules_imported_by(function) if self.is_late else (one.lstrip(".") for one in names.imports)
        values += filter(None, map(sys.modules.get, imported))
        modules: set[int] = set()
        for value in values:  # the list grows, for a module in a package
            if type(value) is types.ModuleType and id(value) not in modules and not self._is_left_out(value.__name__):
                modules.add(id(value))
                values += self._use(vars(value), names.all)
        return values


def _home_of(named: Any) -> str:
    return "__main__" if module_of(named) in MAIN_NAMES else module_of(named)

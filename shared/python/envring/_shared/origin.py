"""The code that a named pool's envs came from, so that a later trainer does not take old code for its own."""

import argparse
import ast
import contextlib
import dataclasses
import functools
import hashlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

import gymnasium as gym
import numpy as np
from envring._shared import imports
from envring._shared.pickling import MAIN_NAMES
from envring._shared.source import Source, describe

_DATA = (bool, int, float, str, bytes, type(None), np.generic, np.ndarray, list, tuple, dict, set, frozenset)
_SETTINGS = (argparse.Namespace, types.SimpleNamespace, PurePath)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _digest_of_file(path: str) -> str | None:
    with contextlib.suppress(OSError):
        return _digest(Path(path).read_bytes())
    return None


class _Walk:
    """Finds the user's functions and settings that some objects lead to, as this process has them."""

    def __init__(self) -> None:
        self.found: dict[tuple[str, str], str] = {}
        self._own = {*imports.own_files(), *MAIN_NAMES}

    def run(self, start: list[Any]) -> None:
        seen = {id(value): value for value in start}
        for value in start:
            for held in self._held_by(value):
                if id(held) not in seen and not isinstance(held, int | float):
                    start.append(seen.setdefault(id(held), held))

    def _note(self, module: str, name: str, value: Any) -> Any:
        if isinstance(value, (*_DATA, *_SETTINGS, types.CodeType, gym.Space)) or type(value).__module__ in self._own:
            self.found["__main__" if module in MAIN_NAMES else module, name] = _digest(describe(value).encode())
        return value

    def _held_by(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.FunctionType):
            yield from self._used_by(value)
        elif isinstance(value, type):
            yield from value.__bases__
            for name, member in vars(value).items() if value.__module__ in self._own else ():
                if not name.startswith("__") or callable(member):
                    yield self._note(value.__module__, f"{value.__qualname__}.{name}", member)
        elif isinstance(value, str):  # an id, or an entry point
            module, _, name = value.rpartition(":")
            yield from (gym.registry.get(name), getattr(sys.modules.get(module), "__dict__", {}).get(name))
        elif isinstance(value, gym.envs.registration.EnvSpec):
            yield value.entry_point
            yield self._note("gymnasium", f"the kwargs of {value.id}", (value.kwargs, value.max_episode_steps))
        elif isinstance(value, list | tuple | dict):
            yield from value.values() if isinstance(value, dict) else value
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, property):
            yield value.fget
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            yield from (value.__func__, getattr(value, "__self__", None))
        elif type(value).__module__ in self._own:
            yield from (type(value), getattr(value, "__dict__", None))

    def _used_by(self, function: types.FunctionType) -> Iterator[Any]:
        with contextlib.suppress(ValueError):  # a cell that is still empty
            yield from [cell.cell_contents for cell in function.__closure__ or ()]
        module, names = function.__globals__.get("__name__", ""), set(imports.names_in(function.__code__))
        if module not in self._own:
            return
        if "<" not in function.__name__:
            self._note(module, function.__qualname__, (function.__code__, function.__defaults__))
        for name in sorted(names & function.__globals__.keys()):
            yield self._note(module, name, value := function.__globals__[name])
            if isinstance(value, types.ModuleType) and value.__name__ in self._own:
                members = sorted(names & vars(value).keys())
                yield from (self._note(value.__name__, member, vars(value)[member]) for member in members)
            elif not (callable(value) or isinstance(value, types.ModuleType)):  # such as a library's config object
                members = sorted(names & getattr(value, "__dict__", {}).keys())
                yield from (self._note(module, f"{name}.{member}", vars(value)[member]) for member in members)
        texts = (*function.__code__.co_consts, *map(function.__globals__.get, names))
        for text in texts if names & {"environ", "getenv"} else ():
            if isinstance(text, str) and text.isidentifier():
                self._note("os.environ", text, os.environ.get(text))


def _imported_by(name: str, path: str) -> Iterator[str]:
    """The modules that its import statements may name, wherever they stand."""
    package = name if path.endswith("__init__.py") else name.rpartition(".")[0]
    with contextlib.suppress(OSError, SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(Path(path).read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _own_file_of(name: str) -> str | None:
    """The module's file if that is the user's. It imports nothing, since a function may import the module later."""
    parent = name.rpartition(".")[0]
    with contextlib.suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(name) if not parent or parent in sys.modules else None
        if spec and spec.origin and spec.origin.endswith(".py") and imports.is_own(name, spec.origin):
            return spec.origin
    return None


def _closure(roots: Iterable[str], imported: dict[str, str]) -> dict[str, str]:
    """The files of the user's modules that these import, directly or not. `imported` has those known so far."""
    names, files = list(roots), {}
    for name in names:
        if name not in files and (path := imported.get(name) or _own_file_of(name)):
            files[name] = path
            names += filter(None, (*_imported_by(name, path), name.rpartition(".")[0]))
    return files


@dataclasses.dataclass(frozen=True)
class Origin:
    # Digests of the functions and settings that the pool's maker had, by their module and name.
    values: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)
    # The path and the digest of each file that the envs depend on, by its module or its own path.
    files: dict[str, tuple[str, str | None]] = dataclasses.field(default_factory=dict)

    @staticmethod
    def of(source: Source) -> "Origin":
        """In a trainer, before it builds any env."""
        walk = _Walk()
        walk.run([list({id(env_fn): env_fn for env_fn in source}.values())])
        return Origin(walk.found)

    def with_files(self, layers: list[Any], data_files: list[str]) -> "Origin":
        """In the worker that has built these layers.

        The script's own file is left out, and so are the modules that only it imports: editing those between runs is
        what a named pool is for. What the envs use of them is in `values`.
        """
        own, every = imports.own_files(), imports.source_files()
        homes = {cls.__module__ for layer in layers for cls in type(layer).__mro__} - set(MAIN_NAMES)
        used = _closure({*homes, *(module for module, _ in self.values)} - set(MAIN_NAMES), own)
        trainers = {*_closure(own.keys() & MAIN_NAMES, own), *MAIN_NAMES}
        packages = {imports.package_of(home) for home in homes - own.keys()} - {"envring", *sys.stdlib_module_names}
        paths = {name: path for name, path in own.items() if name not in trainers} | used
        paths |= {name: path for name, path in every.items() if imports.package_of(name) in packages}
        paths |= {path: path for path in data_files}
        return Origin(self.values, {name: (path, _digest_of_file(path)) for name, path in paths.items()})

    def difference_from(self, pools: "Origin") -> str | None:
        """In a later trainer: the first thing that it has otherwise than the pool."""
        here = imports.source_files()
        for name, (path, digest) in sorted(pools.files.items()):
            if _digest_of_file(path := here.get(name, path)) not in (digest, None):
                return f"{path} has changed"
        for (module, name), digest in self.values.items():
            if pools.values.get((module, name), digest) != digest:
                return f"{name} in {here.get(module, module)} has changed"
        return None

"""How an env was made, in a form that is the same in each run of a script. Checkpoints store it as JSON."""

import argparse
import contextlib
import dataclasses
import datetime
import enum
import functools
import inspect
import itertools
import os
import sys
import types
import zlib
from collections.abc import Container, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from envring._envs.monitor_logs import is_monitor
from envring._envs.saving import chance, launches, object_kinds, reach
from envring._envs.saving.kind import is_a
from envring._envs.saving.machinery import is_machinery
from envring._envs.saving.object_kinds import module_of
from envring._envs.saving.users_stack import UsersStack
from envring._shared.imports import codes_in

# A text, a dict of descriptions, or None for a value that cannot be compared.
Description = Any

NO_BEARING = (
    "device", "filename", "info_keywords", "monitor_dir", "monitor_kwargs", "render_mode", "run_ahead",
    "stats_window_size", "tensorboard_log", "verbose",
)  # fmt: skip
_KEYWORDS = ("env_kwargs", "wrapper_kwargs", "wrapper_class")  # as SB3's make_vec_env() calls them
_TIMES = datetime.date | datetime.time | datetime.timedelta | np.datetime64 | np.timedelta64
_MOST_DEPTH, _MOST_ITEMS = 5, 256


class Making(NamedTuple):
    """What a stack tells of how it was made, by name."""

    classes: dict[str, Description]
    arguments: dict[str, Description]  # any of these may have been drawn by the env's function


def described(value: Any, fields: Container[str] | None = None, depth: int = 0) -> Description:
    """Of an object, the attributes among `fields` count, or by default those that are named as its arguments."""
    if isinstance(value, enum.Enum | bool | np.bool_ | None):
        return str(value)
    if isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, _TIMES):
        return repr(np.asarray(value).item()).removesuffix(".0")
    if isinstance(value, str | os.PathLike | _TIMES):
        text = launches.without_the_launch(os.fsdecode(value) if isinstance(value, os.PathLike) else str(value))
        return None if text is None else repr(text)
    if is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series"):
        with contextlib.suppress(TypeError):  # a cell has no hash
            return f"a table {value.shape} #{sys.modules['pandas'].util.hash_pandas_object(value).sum():x}"
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        is_small = value.size <= 8
        return str(value.tolist()) if is_small else f"an array {value.shape} #{zlib.crc32(value.tobytes()):08x}"
    if isinstance(value, set | frozenset):
        return str(sorted(str(described(item, fields, depth + 1)) for item in value))
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType) and value.__name__ != "<lambda>":
        return value.__name__
    if isinstance(value, gym.Space):
        return repr(value)
    parts = _parts_of(value, fields, depth > 0 and fields is not None) if depth < _MOST_DEPTH else None
    if parts is None:
        return None
    kept = ((str(name), part) for name, part in parts.items() if name not in NO_BEARING)
    return {
        name: None if launches.is_named_for_the_launch(name, part) else described(part, fields, depth + 1)
        for name, part in itertools.islice(kept, _MOST_ITEMS)
    }


def _parts_of(value: Any, fields: Container[str] | None, is_given: bool) -> dict[Any, Any] | None:
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if isinstance(key, str | int | float | enum.Enum)}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if isinstance(value, types.FunctionType):
        code = zlib.crc32(value.__code__.co_code + str(value.__code__.co_names).encode())
        return {"code": code, "numbers": _numbers_in(value), **reach.captured_by(value)}
    if isinstance(value, functools.partial):
        return {"func": value.func, **dict(enumerate(value.args)), **value.keywords}
    cls = type(value)
    if not cls.__dictoffset__ or isinstance(value, types.ModuleType):
        return None
    is_sb3s = module_of(cls).startswith("stable_baselines3.common.noise")
    wanted = parameters_of(cls) if fields is None else fields
    own = {name: part for name, part in vars(value).items() if is_sb3s or name.lstrip("_") in wanted}
    is_settings = isinstance(value, argparse.Namespace | types.SimpleNamespace) or dataclasses.is_dataclass(value)
    is_read_whole = not own or any(name in wanted for name in ("__dict__", "asdict", "vars"))
    return {"class": cls, **(vars(value) if is_settings and is_read_whole and is_given else own)}


def parameters_of(cls: type) -> list[str]:
    names: list[str] = []
    for base in cls.__mro__[:-1]:
        with contextlib.suppress(ValueError, TypeError):  # a class of C may have no signature
            names += inspect.signature(base).parameters
    return names


def _texts_in(function: Any) -> set[str]:
    return {value for code in codes_in(function.__code__) for value in code.co_consts if type(value) is str}


def _numbers_in(function: Any) -> list[Any]:
    return [one for code in codes_in(function.__code__) for one in code.co_consts if isinstance(one, int | float)]


def _run_by_a_stack(classes: list[type]) -> list[Any]:
    """The functions that making, resetting or stepping these layers may call, by their names."""
    methods = [method for cls in classes for method in reach.methods_of(cls)]
    helpers = [one for one in reach.functions_in(reach.reach(classes)) if one not in methods]
    return [*helpers, *reach.called_from(("__init__", "reset", "step"), [(one.__name__, one) for one in methods])]


def of_stack(stack: UsersStack, as_made: bool) -> Making:
    """Python keeps no constructor's arguments. So it takes the attributes that no step or reset assigns.

    They have their present values, unless `as_made`.
    """
    spec = getattr(stack.layers[0], "__dict__", {}).get("spec")
    spec = spec if isinstance(spec, gym.envs.registration.EnvSpec) else None
    arguments = dict(spec.kwargs if spec else ())
    functions = _run_by_a_stack(list(map(type, stack.layers)))
    for label, layer in zip(stack.names, stack.layers, strict=True):
        anchor, cls = stack.graph.find(layer), type(layer)
        if is_monitor(layer) or module_of(cls).endswith("wrappers.rendering") or anchor is None:
            continue
        given = dict(getattr(layer, "__dict__", {}).get("_saved_kwargs", {}))
        if anchor.kind == "instance" and (layer is stack.layers[0] or not is_machinery(module_of(cls))):
            others = [one for one in functions if one not in launches.constructors_of(cls)]
            changing = {name for one in others for name in (*reach.names_of(one.__code__).stored, *_texts_in(one))}
            fixed = (launches.stored_as_given(cls) if stack.may_vary else set(anchor.origin)) - changing
            values = anchor.origin if as_made else object_kinds.Instance().origin(layer)
            given |= {name: value for name, value in values.items() if name in fixed}
        arguments |= {f"{label}.{name}": value for name, value in given.items() if name not in NO_BEARING}
    return Making({"class": stack.names[0], "id": spec and spec.id}, described(arguments))


def _leaves_of(description: Description) -> Iterator[Description]:
    yield description
    for part in description.values() if isinstance(description, dict) else ():
        yield from _leaves_of(part)


def is_an_envs_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, gym.Env)


class Function:
    """What an env's function tells of how its env is made."""

    def __init__(self, env_fn: Any) -> None:
        self.may_vary = chance.may_vary([env_fn])
        self.arguments_may_vary = chance.may_vary([env_fn], is_an_envs_class)
        reached = reach.reach([env_fn])
        classes = (one for one in reached if isinstance(one, type))
        classes = (cls for cls in classes if is_an_envs_class(cls) or not dataclasses.is_dataclass(cls))
        methods = {one for cls in classes for one in reach.methods_of(cls)}
        # Of an object or a dict with all of a script's settings, only those count that the env's classes name.
        self._fields = {
            name
            for one in reach.functions_in(reached)
            if one in methods
            for name in (*reach.names_of(one.__code__).all, *one.__code__.co_varnames, *_texts_in(one))
        }
        self.settings: dict[str, Description] = {}
        self._ingredients: list[Description] = []
        self._met: set[int] = set()
        self._look_at(env_fn)

    def _look_at(self, value: Any) -> None:
        if id(value) in self._met:
            return
        self._met.add(id(value))
        if isinstance(value, functools.partial):
            self._note("arguments", (*value.args, value.keywords), True)
            for part in (value.func, *value.args, *value.keywords.values()):
                self._look_at(part)
        elif type(value) is types.FunctionType:
            only_formatted = reach.names_of(value.__code__).only_formatted
            for name, part in reach.named_by(value).items():
                if name not in only_formatted:  # those are parts of the names of files, or of an id
                    self._note(name, part, name in _KEYWORDS)
                self._look_at(part)
            for own in reach.functions_in([value]):
                constants = [one for code in codes_in(own.__code__) for one in code.co_consts]
                self._ingredients += _leaves_of(described(constants))
                self._note("numbers in code for Python {}.{}".format(*sys.version_info), _numbers_in(own), True)

    def _note(self, name: str, value: Any, is_given_to_the_env: bool) -> None:
        self._ingredients += _leaves_of(described(value, self._fields))
        if not is_given_to_the_env:
            if (
                launches.is_named_for_the_launch(name, value)
                or callable(value)
                or name.rpartition(".")[2] in NO_BEARING
            ):
                return
            if isinstance(value, dict):
                value = {key: item for key, item in value.items() if key in self._fields}
        name += "'" * sum(other.rstrip("'") == name for other in self.settings)
        self.settings[name] = described(value, self._fields)

    def purpose(self, unchecked: frozenset[str]) -> launches.ForACheckpoint:
        return launches.ForACheckpoint(self.may_vary, self.arguments_may_vary, unchecked)

    def surely_given(self, arguments: dict[str, Description]) -> dict[str, Description]:
        """Those of its env's arguments that it cannot have drawn at random."""
        return {name: value for name, value in arguments.items() if not self.may_vary or value in self._ingredients}

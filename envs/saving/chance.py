"""Which sources of chance some code may use. A source counts as unused only if nothing that it names leads there."""

import functools
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from envring._envs.saving import reach, streams
from envring._envs.saving.machinery import WITHOUT_CHANCE, is_machinery
from envring._envs.saving.object_kinds import module_of
from envring._shared.imports import package_of

# The sources are the keys of streams.save(), and this one for private generators, clocks and the like.
_OTHER = "other"
_ANY = frozenset({"random", "numpy", "torch", _OTHER})
_OF_THE_MOMENT = ("_socket", "datetime", "os", "posix", "secrets", "socket", "subprocess", "tempfile", "time", "uuid")
_CONVERSIONS = ("as_tensor", "from_numpy", "no_grad", "ones", "tensor", "zeros")  # of PyTorch's
# The methods by which Gymnasium's objects draw.
_DRAWING = frozenset({"np_random", "reset", "sample"})


def _of_module(module: str) -> frozenset[str]:
    """What anything in the module may use."""
    package = package_of(module)
    if package in _ANY:
        return frozenset({package, _OTHER})
    if package in _OF_THE_MOMENT:
        return frozenset({_OTHER})
    is_harmless = package in sys.stdlib_module_names or package in WITHOUT_CHANCE or not is_machinery(module)
    return frozenset() if is_harmless else _ANY


def _of_value(value: Any) -> frozenset[str]:
    cls = type(value)
    if cls is types.CodeType:  # of a function that was saved by value
        return _ANY
    if cls is types.ModuleType:
        return frozenset() if value.__name__.startswith("numpy._") else _of_module(value.__name__)
    if any(value is shared for shared in streams.SHARED.values()):
        return _of_module(module_of(cls))
    if issubclass(cls, np.random.Generator | np.random.RandomState | random.Random):
        return frozenset({_OTHER})
    if cls is types.MethodType or not callable(value) or (cls is types.BuiltinMethodType and not value.__module__):
        return frozenset()  # its class or its object tells
    module, name = module_of(value), getattr(value, "__name__", "")
    if module.startswith(("numpy.random", "random")) and (issubclass(cls, type) or name == "default_rng"):
        return frozenset({_OTHER})
    if package_of(module) == "numpy" and not module.startswith("numpy.random"):
        return frozenset()
    if package_of(module) == "torch" and name in (*_CONVERSIONS, "dtype", "device"):
        return frozenset()
    is_compiled = cls is types.BuiltinFunctionType and not is_machinery(module)
    return _ANY if is_compiled else _of_module(module)


def _of_code(values: list[Any]) -> frozenset[str]:
    imported = (module for one in reach.functions_in(values) for module in reach.modules_imported_by(one))
    return frozenset().union(*map(_of_value, values), *map(_of_import, imported))


def _of_import(module: str) -> frozenset[str]:
    """What a function may use through a module that it imports itself."""
    return _of_module(module) if is_machinery(module) else _ANY


@functools.lru_cache(64)
def _cached(starts: frozenset[Any]) -> frozenset[str]:
    # The functions that a module of C offers lead back to that module, which says nothing of the others in it.
    return _of_code(reach.reach(starts, stops_at=_is_a_plain_built_in))


def _is_a_plain_built_in(value: Any) -> bool:
    return type(value) is types.BuiltinFunctionType and type(value.__self__) is types.ModuleType


def sources_of(objects: Iterable[Any]) -> frozenset[str]:
    """The sources that the code of these objects may use."""

    def code_of(obj: Any) -> Any:
        is_code = issubclass(type(obj), type | types.FunctionType | types.ModuleType | types.CodeType)
        return obj if is_code or any(obj is shared for shared in streams.SHARED.values()) else type(obj)

    return _cached(frozenset(map(code_of, objects)))


def may_vary(makers: Iterable[Any], apart_from: Callable[[Any], bool] = lambda _: False) -> bool:
    """Whether calling these functions or classes may give something else in another run of the script."""
    values = reach.reach(makers, True, stops_at=lambda one: _is_a_plain_built_in(one) or apart_from(one))
    names = (name for one in reach.functions_in(values) for name in reach.names_of(one.__code__).all)
    return bool(_of_code(values)) or not _DRAWING.isdisjoint(names)

"""Pickling between a trainer and its workers, for what the value codec does not write itself."""

import functools
import io
import pickle
import sys
import types
from typing import Any

import cloudpickle

MAIN_NAMES = ("__main__", "__mp_main__")

loads = pickle.loads


def _from_main(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), sys.modules["__main__"])


class _ByName(cloudpickle.Pickler):
    """Names the main module's classes where cloudpickle would copy them.

    A copy would be another class on the other side, or would overwrite the original's methods.
    """

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and obj.__module__ in MAIN_NAMES and "<" not in obj.__qualname__:
            return _from_main, (obj.__qualname__,)
        return super().reducer_override(obj)


class _Noting(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, modules: set[str]) -> None:
        super().__init__(file)
        self.modules = modules

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.ModuleType):
            self.modules.add(obj.__name__)
        elif isinstance(obj, type | types.FunctionType) and obj.__module__:
            self.modules.add(obj.__module__)
        return super().reducer_override(obj)


def dumps_by_name(obj: Any) -> bytes:
    """For a process that has our main module: the trainer, or a fork of it."""
    file = io.BytesIO()
    _ByName(file).dump(obj)
    return file.getvalue()


def dumps(obj: Any, modules: set[str] | None = None) -> bytes:
    """For a fresh interpreter. Adds the modules that the pickle refers to to `modules`."""
    file = io.BytesIO()
    _Noting(file, set() if modules is None else modules).dump(obj)
    return file.getvalue()

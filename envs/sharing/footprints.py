"""What one env function could leave behind for the next, if they ran in one process."""

import _thread
import hashlib
import os
import pickle
import random
import signal
import sys
import types
from typing import Any

import numpy as np
from envring._shared import imports
from envring._shared.pickling import MAIN_NAMES

# Looking at more would slow the start, and a library's env needs no such data.
_MOST_BYTES = 4 * 2**20
# What tells one worker from another, and so could not tell the envs of one worker apart.
_IDENTITY = frozenset({"current_process", "getpid"})
_SIGNALS = sorted(signal.valid_signals())


def _is_users(module: Any) -> bool:
    path = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return module in MAIN_NAMES or (isinstance(path, str) and imports.is_own(module, path))


def _named_by(function: types.FunctionType) -> list[Any]:
    """The globals that it names, and the members that it names of the user's modules."""
    names = imports.names_in(function.__code__)
    if not _IDENTITY.isdisjoint(names):
        raise pickle.PicklingError
    values = [function.__globals__.get(name) for name in names]
    modules = [value for value in values if isinstance(value, types.ModuleType) and _is_users(value.__name__)]
    return values + [vars(module).get(name) for module in modules for name in names]


class _Digest:
    def __init__(self) -> None:
        self.hash, self._size = hashlib.sha256(), 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > _MOST_BYTES:
            raise pickle.PicklingError
        self.hash.update(data)


class _Reader(pickle.Pickler):
    """Pickles what the user's functions and classes hold, in place of their names. Nothing loads the result."""

    def reducer_override(self, value: Any) -> Any:
        held: Any = None
        if isinstance(value, types.FunctionType):
            held = [value.__defaults__, value.__kwdefaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
            held += [vars(value), _named_by(value)] if _is_users(value.__globals__.get("__name__")) else []
        elif isinstance(value, type) and _is_users(value.__module__):
            members = [member for name, member in vars(value).items() if name[:2] != "__" or callable(member)]
            held = [value.__bases__, [getattr(member, "__func__", member) for member in members]]
        elif isinstance(value, types.MethodType):
            held = [value.__func__, value.__self__]
        elif value is os.getpid:
            raise pickle.PicklingError
        elif not (isinstance(value, types.ModuleType | property) or _is_shared_anyway(value)):
            return NotImplemented
        return int, (), held


def _is_shared_anyway(value: Any) -> bool:
    return imports.package_of(type(value).__module__) == "multiprocessing"


def _other_code() -> tuple[Any, ...]:
    """What could run code between an env's steps: the threads, and the handlers of signals."""
    return _thread._count(), [id(signal.getsignal(number)) for number in _SIGNALS]


def footprint(env_fn: Any, with_torch: bool) -> bytes | None:
    """A digest of the data that `env_fn` reaches, and of the state of the process. None if it cannot be known."""
    torch_state = sys.modules["torch"].get_rng_state().numpy() if with_torch else None
    digest = _Digest()
    try:
        shared = (random.getstate(), np.random.get_state(legacy=False), torch_state, os.getcwd(), _other_code())
        _Reader(digest, protocol=5).dump((env_fn, shared))
    except Exception:
        return None
    return digest.hash.digest()

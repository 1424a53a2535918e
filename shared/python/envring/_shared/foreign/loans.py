"""Copies of an env's mutable attributes, whose changes in place go back to the env's own Python."""

import copy
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
from envring._shared.foreign import wire

_Part = tuple[list[Any], Any, Any]  # its path, the copy, and what that held when it was last compared


def _contents(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return pickle.dumps(wire.state_of(value)) if isinstance(value, wire.GENERATORS) else copy.copy(value)


def _bits(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _bits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_bits, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return _contents(value) if isinstance(value, (set, *wire.GENERATORS)) else repr(value)


def _parts(path: list[Any], value: Any) -> Iterator[_Part]:
    """The innermost come first, since a change of an outer one may move them."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts([*path, (key,)], item)
    if isinstance(value, (np.ndarray, dict, list, tuple, set, *wire.GENERATORS)):
        yield path, value, _contents(value)


def _changes(path: list[Any], value: Any, before: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, dict):
        yield from (("remove", [*path, (key,)]) for key in before if key not in value)
        changed = (key for key in value if key not in before or value[key] is not before[key])
        yield from (("set", [*path, (key,)], value[key], True) for key in changed)
    elif isinstance(value, list):
        if list(map(id, value)) != list(map(id, before)):
            yield "refill", path, value
    elif not isinstance(value, tuple) and _contents(value) != before:
        yield "refill", path, value


class Loans:
    def __init__(self) -> None:
        self.open: dict[str, list[_Part]] = {}

    def lend(self, path: list[Any], value: Any) -> Any:
        """Returns `value`, or the copy that was lent before if it is still the same."""
        if not (parts := list(_parts(path, value))):
            return value
        if (earlier := self.open.get(repr(path))) and _bits(earlier[-1][1]) == _bits(value):
            return earlier[-1][1]
        self._end(earlier or [])
        self.open[repr(path)] = parts
        return value

    def take_changes(self, ends: bool) -> list[tuple[Any, ...]]:
        """Returns requests. Loans must end where the env may change, since the copies are then out of date."""
        requests = [request for parts in self.open.values() for part in parts for request in _changes(*part)]
        if ends:
            while self.open:
                self._end(self.open.popitem()[1])
        elif requests:
            self.open = {key: list(_parts(*parts[-1][:2])) for key, parts in self.open.items()}
        return requests

    @staticmethod
    def _end(parts: list[_Part]) -> None:
        for _, value, _ in parts:
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

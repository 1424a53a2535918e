"""Mutable attributes, arguments and results, which stand for the objects in the env's own Python.

A change in place goes there before the next request. A copy that somebody keeps follows its object, as long as the env
has that.
"""

import copy
import dataclasses
import pickle
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from envring._shared.foreign import wire

_MUTABLE = (np.ndarray, dict, list, set, *wire.GENERATORS)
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


def _keys(value: Any) -> Any:
    return value if isinstance(value, dict) else range(len(value) if isinstance(value, list | tuple) else 0)


def _parts(path: list[Any], value: Any) -> Iterator[_Part]:
    """The innermost come first, since a change of an outer one may move them."""
    for key in _keys(value):
        yield from _parts([*path, (key,)], value[key])
    if isinstance(value, _MUTABLE):
        yield path, value, _contents(value)


def _changes(path: list[Any], value: Any, before: Any) -> Iterator[tuple[Any, ...]]:
    if isinstance(value, dict):
        yield from (("remove", [*path, (key,)]) for key in before if key not in value)
        changed = (key for key in value if key not in before or value[key] is not before[key])
        yield from (("set", [*path, (key,)], value[key], True) for key in changed)
    elif isinstance(value, list):
        if list(map(id, value)) != list(map(id, before)):
            yield "refill", path, value
    elif _contents(value) != before:
        yield "refill", path, value


def _crosses_as_it_is(value: Any) -> bool:
    if type(value) in (dict, list, tuple, set):
        return all(map(_crosses_as_it_is, value.values() if type(value) is dict else value))
    if type(value) is np.ndarray:
        return value.flags.writeable
    return isinstance(value, (np.generic, *wire.GENERATORS)) or type(value) in wire.SCALARS


def _references(holder: Any, key: Any) -> int:
    return sys.getrefcount(holder[key])


def _is_a_view_of_a_kept_array(holder: Any, key: Any) -> bool:
    base = [holder[key].base if isinstance(holder[key], np.ndarray) else None]
    return isinstance(base[0], np.ndarray) and _references(base, 0) > _references([object()], 0) + 1


def _kept(path: list[Any], holder: Any, key: Any, in_a_kept_tuple: bool = False) -> Iterator[tuple[list[Any], Any]]:
    """The parts of holder[key] that something refers to besides their holders."""
    is_kept = in_a_kept_tuple or _references(holder, key) > _references([object()], 0)
    is_kept = is_kept or _is_a_view_of_a_kept_array(holder, key)
    if is_kept and isinstance(holder[key], _MUTABLE):
        yield path, holder[key]
    for inner in _keys(holder[key]):
        yield from _kept([*path, (inner,)], holder[key], inner, is_kept and isinstance(holder[key], tuple))


@dataclasses.dataclass
class _Loan:
    path: list[Any]
    box: list[Any]  # holds the copy
    parts: list[_Part] = dataclasses.field(default_factory=list)
    bits: Any = None  # as both sides last had it

    def __post_init__(self) -> None:
        self.look()

    def look(self) -> None:
        self.parts, self.bits = list(_parts(self.path, self.box[0])), _bits(self.box[0])


class Loans:
    def __init__(self) -> None:
        self.open: list[_Loan] = []
        self._origins: dict[int, list[Any] | None] = {}  # where each held object is in the env, if that is known

    def lend(self, path: list[Any], value: Any, number: int) -> Any:
        """Returns `value`, or the copy that was lent before if it is still the same."""
        if not isinstance(value, (tuple, *_MUTABLE)):
            return value
        for earlier in self.open:
            if earlier.path in (path, [number]) and _bits(earlier.box[0]) == _bits(value):
                return earlier.box[0]
        self.open.append(_Loan(path, [value]))
        return value

    def number_of(self, value: Any) -> int:
        """After renew(): the number of the held object that `value` stands for, or 0."""
        return next((loan.path[0] for loan in self.open if loan.box[0] is value), 0)

    def link(self, number: int, value: Any, origin: list[Any] | None) -> bool:
        """Has a value that has just crossed stand for the held object. Returns whether it can."""
        if not (isinstance(value, (tuple, *_MUTABLE)) and _crosses_as_it_is(value)) or self.number_of(value):
            return False
        self._origins[number] = origin and self.origin_of(origin)
        self.open.append(_Loan([number], [value]))
        return True

    def origin_of(self, path: list[Any]) -> list[Any] | None:
        if type(path[0]) is not int:
            return path
        return (origin := self._origins.get(path[0])) and [*origin, *path[1:]]

    def take_changes(self) -> list[tuple[Any, ...]]:
        """Returns requests."""
        requests = [request for loan in self.open for part in loan.parts for request in _changes(*part)]
        for loan in self.open if requests else ():
            loan.look()
        return requests

    def renew(self, hold: Callable[[list[list[Any]]], list[int]]) -> bool:
        """Before the env may change: ends the loans of the copies that nobody keeps. Returns whether any are left."""
        for loan in self.open:
            loan.parts.clear()
        kept, self.open = [pair for loan in self.open for pair in _kept(loan.path, loan.box, 0)], []
        numbers = hold([path for path, _ in kept]) if kept else []
        self._origins = {number: self.origin_of(path) for number, (path, _) in zip(numbers, kept, strict=True)}
        distinct = {(number, id(value)): value for number, (_, value) in zip(numbers, kept, strict=True)}
        self.open = [_Loan([number], [value]) for (number, _), value in distinct.items()]
        return bool(kept)

    def refresh(self, values: dict[int, Any], let_go: list[int]) -> None:
        for loan in self.open:
            if isinstance(loan.box[0], _MUTABLE) and loan.bits != _bits(values[loan.path[0]]):
                wire.refill(loan.box[0], copy.deepcopy(values[loan.path[0]]))
                loan.look()
        self.open = [loan for loan in self.open if loan.path[0] not in let_go]

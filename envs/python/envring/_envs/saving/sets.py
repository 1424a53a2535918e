"""Rebuilds a set in its own order. Envs draw from one with list(cells)[i] or pop(), and that order follows from
the set's whole history, so only its hash table can give it again. This relies on CPython's PySetObject.
"""

import ctypes
from typing import Any

import numpy as np

_EMPTY, _REMOVED = -1, -2  # slots with no item


class _Set(ctypes.Structure):
    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *((name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")),
    )


def _table_of(items: set[Any]) -> np.ndarray:
    """A view of the set's hash table, with an item's address and its hash in each row."""
    fields = _Set.from_address(id(items))
    return np.ctypeslib.as_array((ctypes.c_ssize_t * 2 * (fields.mask + 1)).from_address(fields.table))


def has_a_stable_order(items: set[Any]) -> bool:
    """Whether another process hashes the items alike."""

    def is_stable(item: Any) -> bool:
        return all(map(is_stable, item)) if isinstance(item, tuple) else isinstance(item, int | float | np.number)

    return all(map(is_stable, items))


def layout_of(items: set[Any]) -> tuple[Any, ...]:
    """The items in order, the slots, the items' hashes, and where pop() goes on."""
    addresses, hashes = _table_of(items).T
    is_item = (addresses != 0) & (hashes != -1)
    slots = np.where(is_item, np.cumsum(is_item) - 1, np.where(addresses != 0, _REMOVED, _EMPTY))
    return list(items), slots.astype(np.int32), hashes[is_item].tolist(), _Set.from_address(id(items)).finger


def lay_out(target: set[Any], items: list[Any], slots: np.ndarray, hashes: list[int], finger: int) -> set[Any]:
    target.clear()
    # A set sizes its table for a dict's keys at once, and keeps it as they are discarded.
    target.update(fillers := dict.fromkeys(range(len(slots) // 2 - 1)))
    for filler in fillers:
        target.discard(filler)
    table, fields = _table_of(target), _Set.from_address(id(target))
    removed, fill = table[0].copy(), np.count_nonzero(slots != _EMPTY)
    if len(table) != len(slots) or list(map(hash, items)) != hashes or 5 * fill >= 3 * fields.mask:
        target.update(items)
        return target
    table[:], fields.fill = 0, 0
    for item in items:
        target.add(item)  # so that the set owns a reference to the item
    table[:], table[slots == _REMOVED] = 0, removed
    table[slots >= 0] = np.array([list(map(id, items)), hashes], np.intp).T
    fields.fill, fields.finger = fill, finger
    return target

"""Saves state that is linked too deeply for pickle's recursion, such as a maze of cells that know their neighbours.

Each object and each container is then written on its own, as an anchor with no path.
"""

import enum
from collections.abc import Iterable
from typing import Any

import numpy as np
from envring._envs.saving import object_kinds

_ATOMS = (type(None), int, float, str, bytes, np.generic, enum.Enum)


def _is_hashed_by_value(obj: Any) -> bool:
    return type(obj).__hash__ not in (object.__hash__, None)


def _is_shallow(value: Any, holder: Any) -> bool:
    """Whether an attribute may be part of its object's hash, and cannot lead far."""
    items = value if type(value) in (tuple, frozenset) else [value]
    is_a_key = type(value) is not type(holder) and object_kinds.kind_of(value) == "instance"
    return all(isinstance(item, _ATOMS) for item in items) or (is_a_key and _is_hashed_by_value(value))


def recipe_of(obj: Any, kind: str) -> Any:
    """A key of a dict is hashed before its attributes are loaded, so its blank comes with those that are shallow."""
    handler: Any = object_kinds.KINDS[kind]
    if kind != "instance" or not _is_hashed_by_value(obj):
        return handler.recipe(obj)
    return type(obj), {name: value for name, value in handler.attributes(obj).items() if _is_shallow(value, obj)}


class Unrolling:
    def __init__(self) -> None:
        # The kind of each object that was met, or None if it was pickled where it stood. Each entry holds its object.
        self._kinds: dict[int, tuple[Any, str | None]] = {}

    def kind_of(self, obj: Any) -> str | None:
        """For an object that is about to be pickled: its kind, if it is written on its own."""
        return self._kinds.setdefault(id(obj), (obj, None))[1]

    def set_apart(self, values: Iterable[Any]) -> list[tuple[Any, ...]]:
        """Marks the objects and containers among the values, and in their tuples.

        A tuple cannot be filled later. So it returns those with the innermost first, to be pickled in that order.
        """
        tuples, stack = [], [(value, False) for value in values]
        while stack:
            value, is_done = stack.pop()
            if is_done:
                tuples.append(value)
            elif not isinstance(value, _ATOMS) and id(value) not in self._kinds:
                kind = object_kinds.kind_of(value)
                self._kinds[id(value)] = value, kind if kind in ("container", "instance") else None
                stack += [(value, True), *((item, False) for item in value)] if isinstance(value, tuple) else ()
        return tuples

"""The interface of a kind of object that envring._envs.saving.graphs restores in place."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

Contents = dict[str, Any]


def is_a(obj: Any, module: str, name: str) -> bool:
    """isinstance(), for a class whose module may not have been imported."""
    return issubclass(type(obj), getattr(sys.modules.get(module), name, ()))


class Kind:
    """How to save and restore one kind of object.

    If the kind can make a blank, the object need not be there any more when it is restored.
    """

    order = 1  # kinds are loaded in ascending order
    by_attribute = False
    is_episode_state = False  # whether a reset overwrites all of it

    def children(self, obj: Any) -> Iterable[tuple[str, Any]]:
        """The objects that `obj` holds, each with its part of a path."""
        return ()

    def recipe(self, obj: Any) -> Any:
        """A value that is equal for objects that can take each other's contents."""
        return None

    def blank(self, recipe: Any) -> Any:
        raise LookupError

    def save(self, obj: Any, origin: Any) -> Contents:
        return {}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        pass

    def origin(self, obj: Any) -> Any:
        """What save() and load() need to know of how the object was made."""
        return None

    def as_made(self, origin: Any) -> Contents:
        """Further contents, with which load() takes an object that was made otherwise."""
        return {}

    # The methods below are for a family's kinds, whose objects hold a simulator's memory.

    def covers(self, obj: Any) -> bool:
        return False

    def arrays(self, obj: Any) -> Iterable[tuple[str, np.ndarray]]:
        """Its attributes that other arrays may be views of."""
        return ()

    def call_for(self, obj: Any, part: Any) -> tuple[str, int] | None:
        """The method of `obj` that returns `part`, and its argument."""
        return None

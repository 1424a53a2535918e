"""Finds what a call has changed in a stack's objects, and makes the same changes in a new worker's.

A *place* is one item of the contents of an anchor of envring._envs.saving.graphs, such as one attribute of an env.
"""

import contextlib
import io
import pickle
import zlib
from collections.abc import Callable, Sized
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.saving.anchors import Anchor
from envring._envs.saving.graphs import Graph

# An anchor's path, and the name of the item.
Place = tuple[str, str]
# For each place, a value that differs once the place has changed.
Picture = dict[Place, Any]

# Data past these sizes is only compared by its identity and its length, so that a look stays quick.
MOST_BYTES, MOST_ITEMS = 4 << 20, 1 << 15
_SCALARS = frozenset((type(None), bool, int, float, str, bytes))


class _TooLarge(Exception):
    pass


class _Limited(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_BYTES:
            raise _TooLarge
        return super().write(data)


def is_large(value: Any) -> bool:
    if type(value).__module__ in ("builtins", "collections") and isinstance(value, Sized):
        return len(value) > MOST_ITEMS
    return type(value).__module__ in ("numpy", "torch") and getattr(value, "nbytes", 0) > MOST_BYTES


def _is_the_envs_own(anchor: Anchor) -> bool:
    """What other processes share must not be set back."""
    is_shared = anchor.kind == "shared" or (anchor.kind == "tensor" and anchor.get().is_shared())
    return not (is_shared or anchor.handler.is_episode_state or is_large(anchor.get()))


class Changes:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _pickled(self, value: Any, file: io.BytesIO) -> bytes:
        self._graph.pickler(file).dump(value)
        return file.getvalue()

    def _mark(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return kind, repr(value) if kind is float else value
        if is_large(value):
            return id(value), len(value)
        if isinstance(value, gym.Space) or self._graph.find(value):
            return id(value)
        if kind is np.ndarray and not value.dtype.hasobject:
            return value.dtype, value.shape, zlib.crc32(value.tobytes())
        try:
            is_flat = kind in (list, tuple) and _SCALARS.issuperset(map(type, value))
            return zlib.crc32(pickle.dumps(value) if is_flat else self._pickled(value, _Limited()))
        except Exception:
            return id(value)

    def _contents(self, wanted: Callable[[Anchor], bool]) -> dict[Place, Any]:
        found: dict[Place, Any] = {}
        for anchor in filter(wanted, filter(_is_the_envs_own, self._graph.anchors())):
            with contextlib.suppress(Exception):  # an object's own way of saving may fail
                found |= {(anchor.path, name): value for name, value in self._graph.contents(anchor)[0].items()}
        return found

    def picture(self, wanted: Callable[[Anchor], bool] = lambda _: True) -> Picture:
        return {place: self._mark(value) for place, value in self._contents(wanted).items()}

    def since(
        self, before: Picture, wanted: Callable[[Anchor], bool] = lambda _: True, only_small: bool = False
    ) -> dict[Place, bytes | None]:
        """The places that have changed, each with what apply() takes, or with None if it cannot be pickled.

        With `only_small`, values past MOST_BYTES or MOST_ITEMS are left out.
        """
        now, changes = self._contents(wanted), dict[Place, bytes | None]()
        for place in {**before, **now}:
            value = now.get(place, ...)
            if (place in now and before.get(place) == self._mark(value)) or (only_small and is_large(value)):
                continue
            try:
                changes[place] = self._pickled((place, value), _Limited() if only_small else io.BytesIO())
            except _TooLarge:
                continue
            except Exception:
                changes[place] = None
        return changes

    def apply(self, change: bytes) -> None:
        (path, name), value = self._graph.unpickler(io.BytesIO(change)).load()
        for anchor in self._graph.anchors():
            if anchor.path == path:
                contents = {**anchor.handler.save(anchor.get(), anchor.origin), name: value}
                if value is ...:
                    del contents[name]
                anchor.handler.load(anchor.get(), contents, anchor.origin)

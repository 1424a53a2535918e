"""The attributes of known layers that have been changed since the env was made, apart from their named state."""

import collections
import contextlib
import functools
import io
import pickle
from collections.abc import Container
from typing import Any

import numpy as np
from envring._envs.stack.layers import set_or_drop

_CHANGEABLE = (list, dict, set, tuple, collections.deque, np.ndarray)
_NUMBERS = (int, float, str, np.generic)


@functools.lru_cache(64)
def _shared(picture: bytes) -> bytes:
    """Lets equal pictures share memory, since the envs of a pool mostly have equal attributes."""
    return picture


def _picture(value: Any) -> bytes | None:
    """Bytes by which to compare data that may change in place, or be replaced by its equal. None for other values."""
    if type(value) in _CHANGEABLE or issubclass(type(value), _NUMBERS):
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.fast = True  # so that the bytes depend on no object's identity
        with contextlib.suppress(Exception):
            pickler.dump(value)
            return file.getvalue()
    return None


class Baseline:
    """One layer's attributes as they were. In its dicts, `...` stands for an attribute that is absent."""

    def __init__(self, layer: Any, ignored: Container[str]) -> None:
        self._layer, self._ignored = layer, ignored
        self._values = {name: value for name, value in vars(layer).items() if name not in ignored}
        pictures = ((name, _picture(value)) for name, value in self._values.items())
        self._pictures = {name: _shared(picture) for name, picture in pictures if picture is not None}

    def _has_changed(self, name: str) -> bool:
        value = vars(self._layer).get(name, ...)
        if name in self._pictures:
            return _picture(value) != self._pictures[name]
        return value is not self._values.get(name, ...)

    def edits(self) -> dict[str, Any]:
        names = (name for name in {**self._values, **vars(self._layer)} if name not in self._ignored)
        return {name: vars(self._layer).get(name, ...) for name in names if self._has_changed(name)}

    def set_edits(self, edits: dict[str, Any]) -> None:
        """Applies these edits, and undoes all others."""
        undone = {name: self._first(name) for name in self.edits().keys() - edits.keys()}
        for name, value in {**undone, **edits}.items():
            if name == "env":
                raise ValueError("the saved env has an edit that no call can make")
            set_or_drop(self._layer, name, value)

    def _first(self, name: str) -> Any:
        value, picture = self._values.get(name, ...), self._pictures.get(name)
        return value if picture in (None, _picture(value)) else pickle.loads(self._pictures[name])

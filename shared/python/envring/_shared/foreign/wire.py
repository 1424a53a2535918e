"""Plain data between two Pythons of any version. Nothing is pickled.

A message is JSON on a pipe, after two numbers: its length, and the size of the sender's shared file. That file has the
bytes of its arrays. Every list in the JSON starts with a letter that says what it stands for.

A step's action or observation is usually an array, or a dict of them, of the same form as the last. Its message then
starts with "=", and has only the rest. A message that starts with "+" brings a new form.
"""

from __future__ import annotations

import collections.abc
import json
import mmap
import os
import struct
from typing import Any

import numpy as np

_HEAD = struct.Struct("<QQ")
_SAME = _HEAD.pack(1, 0) + b"="
SCALARS = frozenset({type(None), bool, int, float, str})
GENERATORS = (np.random.Generator, np.random.RandomState)
_CONTAINERS = {"l": list, "t": tuple, "s": set}
_dumps, _loads = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode, json.JSONDecoder().raw_decode


class CannotCross(TypeError):
    """A value is no plain data. `path` leads to it."""

    path = ""

    def __str__(self) -> str:
        where = self.path or "the value"
        return (
            f"{where} is a {self.args[0]}, which cannot cross between two Pythons. Only numbers, texts, bytes, "
            "plain arrays of those, and lists, tuples, sets and dicts of them can."
        )


def state_of(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def set_state(generator: Any, state: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
    return generator


def refill(held: Any, value: Any) -> None:
    """Gives `held` the contents of `value`."""
    if isinstance(value, GENERATORS):
        set_state(held, state_of(value))
    elif isinstance(value, np.ndarray):
        held[...] = value
    else:
        held.clear()
        (held.extend if isinstance(value, list) else held.update)(value)


class Sender:
    def __init__(self, pipe: int, file: int) -> None:
        self._pipe, self._file, self._end = pipe, file, 0
        self._memory: Any = b""
        self._form: Any = None  # its keys, its arrays in the file, and where they end

    def pack(self, value: Any) -> bytes:
        """Writes its arrays, over those of the last message. Raises CannotCross."""
        self._end = 0
        return self._framed("", value)

    def pack_step(self, first: Any, rest: Any = ()) -> bytes:
        """As pack(("step", first, *rest)). The message must be sent."""
        keys, arrays = (list(first), list(first.values())) if isinstance(first, dict) else (None, [first])
        if self._form and keys == self._form[0]:
            for array, place in zip(arrays, self._form[1]):
                if type(array) is not np.ndarray or array.shape != place.shape or array.dtype != place.dtype:
                    break
                place[...] = array
            else:
                self._end = self._form[2]
                return self._framed("=", ("step", None, *rest)) if rest else _SAME
        are_arrays = all(type(array) is np.ndarray and array.dtype.kind not in "OV" for array in arrays)
        if not (are_arrays and all(type(key) is str for key in keys or ())):
            return self.pack(("step", first, *rest))
        self._end = 0
        starts = list(map(self._place, arrays))
        places = [np.ndarray(array.shape, array.dtype, self._memory, at) for array, at in zip(arrays, starts)]
        form, self._end = (keys, places, self._end), 0
        message, self._form = self._framed("+", ("step", first, *rest)), form
        return message

    def _framed(self, kind: str, value: Any) -> bytes:
        try:
            text = (kind + _dumps(self._tree(value))).encode()
        except RecursionError:
            raise CannotCross("container that holds itself") from None
        return _HEAD.pack(len(text), len(self._memory)) + text

    def send(self, message: bytes) -> None:
        """A receiver that is gone shows at the next receive(), which may still find an answer that says why."""
        try:
            while message:
                message = message[os.write(self._pipe, message) :]
        except BrokenPipeError:
            pass

    def _place(self, array: np.ndarray) -> int:
        start = self._end
        self._end = (start + array.nbytes + 64) & ~63
        if self._end > len(self._memory):
            os.ftruncate(self._file, 2 * self._end)
            self._memory = mmap.mmap(self._file, 2 * self._end)
        np.ndarray(array.shape, array.dtype, self._memory, start)[...] = array
        return start

    def _tree(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.kind in "OV":
                raise CannotCross(f"NumPy value of the dtype {value.dtype}")
            return ["a" if kind is np.ndarray else "n", value.dtype.str, value.shape, self._place(np.asarray(value))]
        if isinstance(value, collections.abc.Mapping):
            return self._branches("d", value.items(), True)
        if isinstance(value, (list, tuple, set, frozenset, collections.deque, range)):
            letter = "t" if isinstance(value, tuple) else "s" if isinstance(value, (set, frozenset)) else "l"
            return self._branches(letter, enumerate(value), False)
        if isinstance(value, (bytes, bytearray)):
            return ["b", "|u1", [len(value)], self._place(np.frombuffer(value, np.uint8))]
        if isinstance(value, (int, float, str)):  # such as the members of an enum, which JSON writes as their values
            return value
        if isinstance(value, complex):
            return ["c", value.real, value.imag]
        if isinstance(value, GENERATORS):
            return ["g", isinstance(value, GENERATORS[1]), self._tree(state_of(value))]
        if hasattr(kind, "__array__") and kind.__name__ != "MaskedArray" and not isinstance(value, type):
            return self._tree(np.asarray(value))
        raise CannotCross(kind.__name__)

    def _branches(self, letter: str, items: Any, has_keys: bool) -> list[Any]:
        tree: list[Any] = [letter]
        for key, item in items:
            try:
                if has_keys:
                    tree.append(key if type(key) is str else self._tree(key))
                tree.append(item if type(item) in SCALARS else self._tree(item))
            except CannotCross as error:
                error.path = f"[{key!r}]{error.path}"
                raise
        return tree


class Receiver:
    def __init__(self, pipe: int, file: int) -> None:
        self._pipe, self._file, self._read = pipe, file, bytearray()
        self._memory: Any = b""
        self._first: Any = None  # of the last message with a new form, as views

    def receive(self, copies: bool = True) -> Any:
        """Raises EOFError if the sender is gone. Without `copies`, arrays are valid until the next message."""
        read, length, size = self._read, 0, 0
        while len(read) < _HEAD.size + length or not length:
            if not length and len(read) >= _HEAD.size:
                length, size = _HEAD.unpack_from(read)
                continue
            piece = os.read(self._pipe, max(4096, _HEAD.size + length - len(read)))
            if not piece:
                raise EOFError
            read += piece
        text = read[_HEAD.size : _HEAD.size + length].decode()
        del read[: _HEAD.size + length]
        if size > len(self._memory):
            self._memory = mmap.mmap(self._file, size)
        if text[0] not in "=+":
            return self._value(_loads(text)[0], copies)
        tree: Any = _loads(text, 1)[0] if text != "=" else ()
        if text[0] == "+":
            self._first = self._value(tree[2], False)
        if type(self._first) is dict:
            first = {key: array.copy() for key, array in self._first.items()} if copies else self._first
        else:
            first = self._first.copy() if copies else self._first
        return ("step", first, *[item if type(item) is not list else self._value(item, copies) for item in tree[3:]])

    def _value(self, tree: Any, copies: bool) -> Any:
        if type(tree) is not list:
            return tree
        letter = tree[0]
        if letter in "anb":
            array: Any = np.ndarray(tree[2], tree[1], self._memory, tree[3])
            if letter == "a":
                return array.copy() if copies else array
            return array[()] if letter == "n" else array.tobytes()
        items = [item if type(item) is not list else self._value(item, copies) for item in tree[1:]]
        if letter == "c":
            return complex(*items)
        if letter == "g":
            bits = getattr(np.random, items[1]["bit_generator"])()
            return set_state(GENERATORS[items[0]](bits), items[1])
        return dict(zip(items[::2], items[1::2])) if letter == "d" else _CONTAINERS[letter](items)

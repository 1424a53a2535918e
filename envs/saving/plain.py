"""Python's and NumPy's data as values of proto/record.h, with no pickle. Snapshots store this form.

What those values hold exactly stays as it is. All else becomes a tuple of a tag and its parts.
"""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

_NUMBERS = frozenset(map(np.dtype, "?bhilBHILefd"))
_SCALARS = frozenset((type(None), bool, float, bytes, *(dtype.type for dtype in _NUMBERS)))
_MOST_DEPTH = 8  # each level may take two of the 32 levels that a value may nest


class NotPlain(Exception):
    pass


def encode(value: Any, depth: int = 0) -> Any:
    """The value in its stored form, which may share arrays with it. Raises NotPlain."""
    kind = type(value)
    if kind in _SCALARS or (kind is np.ndarray and value.dtype in _NUMBERS and value.ndim <= 8):
        return value
    if kind is int:
        return value if -(2**63) <= value < 2**63 else ("int", hex(value))
    if kind is str and value.isascii():
        return value
    if kind in (str, np.str_):
        return kind.__name__, str.encode(value, errors="surrogatepass")
    if value is ...:
        return ("absent",)
    if depth < _MOST_DEPTH and kind is dict:
        return {encode(key, depth + 1): encode(item, depth + 1) for key, item in value.items()}
    if depth < _MOST_DEPTH and kind in (list, tuple, set, collections.deque):
        items = [encode(item, depth + 1) for item in value]
        if kind is list:
            return items
        return (kind.__name__, *([value.maxlen] if kind is collections.deque else []), *items)
    raise NotPlain(f"a {kind.__name__} is not plain data")


_MAKERS: dict[str, Callable[..., Any]] = {
    "absent": lambda: ...,
    "deque": lambda most, *items: collections.deque(items, most),
    "int": lambda digits: int(digits, 16),
    "set": lambda *items: set(items),
    "str": lambda text: str(text, errors="surrogatepass"),
    "str_": lambda text: np.str_(str(text, errors="surrogatepass")),
    "tuple": lambda *items: items,
}


def decode(value: Any) -> Any:
    """Reverses encode(). Raises ValueError for a corrupted value."""
    try:
        if type(value) is list:
            return list(map(decode, value))
        if type(value) is dict:
            return {decode(key): decode(item) for key, item in value.items()}
        return _MAKERS[value[0]](*map(decode, value[1:])) if type(value) is tuple else value
    except (LookupError, OverflowError, TypeError):
        raise ValueError("a saved value is corrupted") from None

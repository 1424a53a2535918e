"""A replay buffer's arrays, which may take most of the memory. They are written and read with no copy."""

import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np

_CHUNK = 1 << 24


def arrays_of(buffer: Any) -> dict[str, np.ndarray]:
    """The buffer's arrays that have a row for each of its positions."""
    found = {}
    for name, value in vars(buffer).items() if buffer is not None else ():
        for key, array in value.items() if isinstance(value, dict) else [("", value)]:
            is_plain = type(array) is np.ndarray and array.flags.c_contiguous and not array.dtype.hasobject
            if is_plain and array.ndim > 1 and len(array) == buffer.buffer_size:
                found[f"replay/{name}{key and f'.{key}'}"] = array
    return found


def _chunks(array: np.ndarray) -> Iterator[memoryview]:
    flat = array.reshape(-1).view(np.uint8).data
    return (flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK))


def save(buffer: Any, archive: zipfile.ZipFile, rows_ever_filled: int) -> None:
    """Rows past `pos` count too, since a buffer that was reset keeps them, and HER's goes on sampling them."""
    for name, array in arrays_of(buffer).items():
        # With `optimize_memory_usage`, the row at `pos` has the next observation.
        rows = array if buffer.full else array[: max(buffer.pos, rows_ever_filled) + 1]
        with archive.open(name, "w", force_zip64=True) as member:
            for chunk in _chunks(rows):
                member.write(chunk)


def load(buffer: Any, archive: zipfile.ZipFile) -> None:
    for name, array in arrays_of(buffer).items():
        count, rest = divmod(archive.getinfo(name).file_size, array[0].nbytes)
        if rest or count > len(array):
            raise ValueError(f"the saved {name} does not fit this replay buffer")
        with archive.open(name) as member:
            for chunk in _chunks(array[:count]):
                chunk[:] = member.read(len(chunk))

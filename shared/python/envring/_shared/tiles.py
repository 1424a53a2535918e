"""Writes one env's frame into the ring of proto/frames.h. A worker or the trainer does it."""

import os
from typing import Any

import numpy as np

# A tile's offset in the file and its size in bytes. None for a clip's first frame, whose size decides that of the ring.
Place = tuple[int, int] | None


def _packed(frame: Any) -> np.ndarray:
    given, frame = frame, np.asarray(frame)
    if frame.dtype.kind not in "biuf":
        raise ValueError(
            f'render() must return an array, and it returned {type(given).__name__}. Use render_mode="rgb_array"'
        )
    if frame.ndim != 3 or frame.shape[2] == 2 or frame.size == 0:
        raise ValueError(f"render() must return the shape (height, width, 3), not the shape {frame.shape}")
    frame = frame.astype(np.uint8, copy=False)  # as MoviePy does
    if frame.shape[2] == 1:
        frame = frame.repeat(3, 2)
    if frame.shape[2] == 3 and frame.flags.c_contiguous:
        packed = frame
    elif frame.shape[2] == 3 and frame.strides[1:] == (3, 1):  # such as OpenGL's, which is upside down
        packed = np.ascontiguousarray(frame)
    else:
        # pygame's frames are transposed. NumPy copies those several times faster a channel at a time.
        packed = np.empty((*frame.shape[:2], 3), np.uint8)
        for channel in range(3):
            packed[..., channel] = frame[..., channel]
    return packed


def deliver(file: int, place: Place, frame: Any) -> Any:
    """Writes the frame if it fits its place, and returns its shape. With no place, it returns the frame."""
    packed = _packed(frame)
    if place is None:
        return packed
    offset, size = place
    rest = packed.data.cast("B") if packed.size == size else memoryview(b"")
    while rest:
        written = os.pwrite(file, rest, offset)
        rest, offset = rest[written:], offset + written
    return packed.shape

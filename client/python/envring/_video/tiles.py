"""Writes one env's frame into the ring of proto/frames.h. A worker, the twin or the trainer does it."""

import os
from typing import Any

import numpy as np

from envring._client import TILE_STRIDE


def write_tile(file: int, offset: int, frame: Any) -> tuple[int, int]:
    """Returns its height and width."""
    if not isinstance(frame, np.ndarray):
        raise ValueError(
            f'render() must return an array, and it returned {type(frame).__name__}. Use render_mode="rgb_array"'
        )
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8 or not 0 < frame.size <= TILE_STRIDE:
        raise ValueError(
            f"render() must return uint8 of shape (height, width, 3), not {frame.dtype} of shape {frame.shape}"
        )
    if frame.shape[2] == 3 and frame.flags.c_contiguous:
        packed = frame
    elif frame.strides[1:] == (3, 1):  # such as MuJoCo's, which is upside down
        packed = np.ascontiguousarray(frame)
    else:
        # pygame's frames are transposed. NumPy copies those several times faster a channel at a time.
        packed = np.empty((*frame.shape[:2], 3), np.uint8)
        for channel in range(3):
            packed[..., channel] = frame[..., channel]
    rest = packed.data.cast("B")
    while rest:
        written = os.pwrite(file, rest, offset)
        rest, offset = rest[written:], offset + written
    return frame.shape[0], frame.shape[1]

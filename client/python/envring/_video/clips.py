"""The clips of one recording wrapper, one after another."""

import contextlib
import math
import numbers
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO

from envring import _client, _errors
from envring._programs import SERVER
from envring._video.tiles import write_tile

if TYPE_CHECKING:
    from envring._pool import Pool

# From the number of tiles and their height and width, to the rows and the columns.
Grid = Callable[[int, int, int], tuple[int, int]]


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(
            error.errno, f"cannot write videos in {folder}: {error.strerror}. Choose another `video_folder`"
        ) from None


class Clips:
    """Its length is that of the current clip, so that it can stand in for a list of frames.

    A clip that fails ends there, with one warning for each cause. Training goes on.
    """

    def __init__(self, pool: "Pool | None", frames_per_second: float, drop_frames: bool) -> None:
        """With a pool, its workers or its twin write the frames. Without one, the trainer does."""
        rate: Any = frames_per_second
        if not isinstance(rate, numbers.Real) or not 0 < float(rate) < math.inf:
            raise ValueError(f"the frame rate must be a number above zero, got {frames_per_second!r}")
        self._pool, self._rate, self._drops = pool, float(frames_per_second), drop_frames
        with contextlib.ExitStack() as stack:
            self._frames = pool.handle.spill_fd() if pool else os.memfd_create("envring-frames")
            if pool is None:
                stack.callback(os.close, self._frames)
            self._recorder = _client.Recorder(SERVER, self._frames)
            stack.callback(self._recorder.close)
            self.close = weakref.finalize(self, stack.pop_all().close)
        self.dropped = 0
        self.problem: str | None = None  # why the current or the last clip failed
        self._said: set[str] = set()
        self._length = 0
        self._tile: tuple[int, int] | None = None

    def __len__(self) -> int:
        return self._length

    def begin(self, name: str, grid: Grid, file: BinaryIO | None = None) -> None:
        """`name` is the path, which is opened at the first frame, unless `file` is given."""
        self._name, self._grid, self._file = name, grid, file
        self._length, self._tile, self.problem = 0, None, None

    def capture(
        self, envs: Sequence[int], render: Callable[[], Sequence[Any]] | None = None, follow: bool = False
    ) -> None:
        """Adds a frame with a tile for each of `envs`. Without a pool, `render` gives the tiles."""
        index, self._length = self._length, self._length + 1
        if self.problem is not None:
            return
        try:
            if len(envs) > _client.MAX_TILES:
                raise ValueError(f"a frame holds at most {_client.MAX_TILES} envs")
            offset = self._recorder.reserve(not self._drops)
            if offset is None:
                self.dropped += 1
                return
            offsets = [offset + tile * _client.TILE_STRIDE for tile in range(len(envs))]
            if self._pool is not None:
                tiles = self._pool.draw(envs, offsets, follow)
            else:
                assert render is not None
                tiles = [write_tile(self._frames, *pair) for pair in zip(offsets, render(), strict=False)]
            self._check(tiles)
            self._recorder.commit(index)
        except Exception as error:
            # If it is the pool that has failed, the next step raises that.
            self._fail(error)
            with contextlib.suppress(_errors.Error):
                self._recorder.finish()

    def _check(self, tiles: list[tuple[int, int]]) -> None:
        height, width = expected = self._tile or tiles[0]
        for env, (other_height, other_width) in enumerate(tiles):
            if (other_height, other_width) != expected:
                raise ValueError(
                    f"env {env} drew {other_width}x{other_height} pixels in a clip of {width}x{height}. "
                    "All frames of a clip must have one size"
                )
        if self._tile is None:
            with self._file or open(self._name, "wb") as file:
                self._recorder.open(
                    file.fileno(), width, height, len(tiles), *self._grid(len(tiles), height, width), self._rate
                )
            self._tile = expected

    def finish(self) -> None:
        """Returns when the file is whole."""
        try:
            if self.problem is None:
                self._recorder.finish()
        except _errors.Error as error:
            self._fail(error)
        self._length = 0

    def _fail(self, error: Exception) -> None:
        known = isinstance(error, _errors.Error | ValueError)
        cause = error.strerror if isinstance(error, OSError) else None
        self.problem = (cause or (str(error) if known else repr(error))).rstrip(".")
        if "OpenGL" in self.problem or "GLFW" in self.problem:
            self.problem += ". With no display, unset MUJOCO_GL, or set it to egl or osmesa"
        elif not known and not cause:
            self.problem += ". Call render() yourself to see the env and its stack"
        if self._file is None:
            with contextlib.suppress(OSError):
                if os.path.isfile(self._name) and os.path.getsize(self._name) == 0:
                    os.remove(self._name)
        if self.problem not in self._said and len(self._said) < 100 and self._file is None:
            self._said.add(self.problem)
            _errors.warn(f"Recording {self._name} stopped: {self.problem}. Training goes on.")

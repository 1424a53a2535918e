"""The clips of one recording wrapper, one after another."""

import contextlib
import math
import numbers
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, BinaryIO, NoReturn, Protocol

from envring import _client
from envring._shared import errors
from envring._shared.programs import SERVER
from envring._shared.tiles import Place, deliver
from envring._video import ffmpeg

# From the number of tiles and their height and width, to the rows and the columns.
Grid = Callable[[int, int, int], tuple[int, int]]


class Painter(Protocol):
    """A pool whose workers write frames into a recorder's memory."""

    handle: _client.Handle
    num_envs: int

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        """Has each env's frame delivered to its place in the spill file. Returns what `deliver` does.

        With `follow`, it is drawn whatever the render mode, by a camera that follows the robot.
        """

    def metadata_of(self, env: int) -> dict[str, Any]: ...


def make_folder(folder: str) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise type(error)(
            error.errno, f"cannot write videos in {folder}: {error.strerror}. Choose another `video_folder`"
        ) from None


def may_stream(recorder: Any, ours: type, hooks: Sequence[str]) -> bool:
    """Whether only our own code handles this recorder's frames. A subclass or a patch may read or change them."""
    functions = (getattr(getattr(recorder, name), "__func__", None) for name in hooks)
    homes = (getattr(function, "__globals__", {}).get("__name__") for function in functions)
    return type(recorder) is ours and all(home in (ours.__module__, ours.__mro__[1].__module__) for home in homes)


def _rate_of(frames_per_second: Any) -> Fraction:
    if not isinstance(frames_per_second, numbers.Real) or not 0 < float(frames_per_second) < math.inf:
        raise ValueError(f"the frame rate must be a number above zero, got {frames_per_second!r}")
    return ffmpeg.frame_rate(float(frames_per_second))


class Clips:
    """Its length is that of the current clip, so that it can stand in for a list of frames.

    A clip that fails ends there, with one warning for each cause. Training goes on.
    """

    def __init__(
        self, pool: Painter | None, frames_per_second: float, drop_frames: bool, sequel: str = "Training goes on."
    ) -> None:
        """With a pool, its workers write the frames. Without one, the trainer does. `sequel` ends a warning."""
        self._sequel = sequel
        self._pool, self._rate, self._may_drop = pool, _rate_of(frames_per_second), drop_frames
        self._encoder = ffmpeg.choose()
        self._recorder = _client.Recorder(SERVER, pool.handle if pool else None)
        self.close = weakref.finalize(self, self._recorder.close)
        self.dropped = 0
        self.problem: str | None = None  # why the current or the last clip failed
        self._said: set[str] = set()
        self._length = 0
        self._tile: tuple[int, ...] | None = None  # its shape
        self._last = (0, 0, 0)  # the index, the offset and the size of the last frame that was not dropped

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, _index: Any) -> NoReturn:
        raise TypeError("envring's recorder encodes each frame as it comes. A subclass of it keeps `recorded_frames`.")

    def begin(self, name: str, grid: Grid, frames_per_second: float, file: BinaryIO | None = None) -> None:
        """`name` is the path, which is opened at the first frame, unless `file` is given."""
        self._name, self._grid, self._file, self._rate = name, grid, file, _rate_of(frames_per_second)
        self._length, self._tile, self.problem = 0, None, None
        self._painter, self._drops = self._pool, self._may_drop

    def write(self, name: str, frames: Sequence[Any], frames_per_second: float) -> None:
        """Writes a whole clip, of frames that were kept."""
        self.begin(name, lambda *_: (1, 1), frames_per_second)
        self._painter, self._drops = None, False
        tiles = ([frame] for frame in frames)
        for _ in frames:
            self.capture([0], tiles.__next__)
        self.finish()

    def end(self, frames: Any, name: str, frames_per_second: float) -> None:
        """Ends a recorder's clip. As in the replaced recorders, it gets the name and the rate that are set now.

        `frames` is the recorder's `recorded_frames`: this object, or a list.
        """
        if frames is not self:
            return self.write(name, frames, frames_per_second) if frames else None
        self.finish()
        try:
            if self._tile is not None and self.problem is None:
                if (rate := _rate_of(frames_per_second)) != self._rate:
                    self._encoder.retime(self._name, self._rate / rate)
                if name != self._name:
                    shutil.move(self._name, name)
        except (errors.Error, OSError) as error:
            self._fail(error)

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
            first = self._open(envs, render, follow) if self._tile is None else None
            offset = self._recorder.reserve(first is not None or not self._drops)
            if offset is None:
                self.dropped += 1
                return
            size = math.prod(self._tile or ())
            places = [(offset + tile * size, size) for tile in range(len(envs))]
            self._check(self._write(places, first) if first else self._draw(envs, places, render, follow))
            self._recorder.commit(index)
            self._last = index, offset, size * len(envs)
        except Exception as error:
            # If it is the pool that has failed, the next step raises that.
            with contextlib.suppress(errors.Error):
                self._recorder.finish()  # first, or the file may still be empty, and be removed
            self._fail(error)

    def _draw(self, envs: Sequence[int], places: Sequence[Place], render: Any, follow: bool) -> list[Any]:
        pool = self._painter
        return self._write(places, render()) if pool is None else pool.draw(envs, places, follow)

    def _write(self, places: Sequence[Place], frames: Sequence[Any]) -> list[Any]:
        return [deliver(self._recorder.frames(), *pair) for pair in zip(places, frames, strict=False)]

    def _open(self, envs: Sequence[int], render: Any, follow: bool) -> list[Any]:
        """Returns the first frame's tiles."""
        tiles = self._draw(envs, [None] * len(envs), render, follow)
        height, width, _ = self._tile = tiles[0].shape
        self._check([tile.shape for tile in tiles])
        with self._file or open(self._name, "wb") as file:
            grid = self._grid(len(tiles), height, width)
            command = self._encoder.command(width * height * math.prod(grid), self._rate)
            self._recorder.open(
                file.fileno(), width, height, len(tiles), *grid, *self._rate.as_integer_ratio(), command
            )
        return tiles

    def _check(self, shapes: list[tuple[int, ...]]) -> None:
        assert self._tile is not None
        for env, shape in enumerate(shapes):
            if shape != self._tile:
                raise ValueError(
                    f"env {env} drew {shape[1]}x{shape[0]} pixels in a clip of {self._tile[1]}x{self._tile[0]}. "
                    "All frames of a clip must have one size"
                )

    def finish(self) -> None:
        """Returns when the file is whole."""
        try:
            if self.problem is None:
                self._fill_dropped_end()
                self._recorder.finish()
        except (errors.Error, OSError) as error:
            self._fail(error)
        self._length = 0

    def _fill_dropped_end(self) -> None:
        """If the last frame was dropped, the latest one that was kept stands in, or the clip would end early."""
        index, offset, size = self._last
        if index < self._length - 1:
            frames, target = self._recorder.frames(), self._recorder.reserve(True)
            assert target is not None
            os.pwrite(frames, os.pread(frames, size, offset), target)
            self._recorder.commit(self._length - 1)
            self.dropped -= 1

    def _fail(self, error: Exception) -> None:
        known = isinstance(error, errors.Error | ValueError)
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
            errors.warn(f"Recording {self._name} stopped: {self.problem}. {self._sequel}")

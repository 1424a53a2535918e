"""What SB3's Monitor does at the end of an episode, for envs that have no real one around them."""

import contextlib
import csv
import dataclasses
import math
import struct
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import IO, Any

# A Monitor's episode_returns, episode_lengths and episode_times, and the names that reach them.
History = tuple[list[float], list[int], list[float]]
HISTORY_NAMES = (
    "episode_returns", "episode_lengths", "episode_times", "get_episode_rewards", "get_episode_lengths",
    "get_episode_times",
)  # fmt: skip
_ROW = struct.Struct("=IdId")  # the env, and its episode's return, length and time
_MOST_IN_MEMORY = 1 << 16


@dataclasses.dataclass(frozen=True)
class MonitorSettings:
    t_start: float
    path: str | None = None  # of a CSV file that has its header already
    info_keywords: tuple[str, ...] = ()


class Monitors:
    def __init__(self, settings: Sequence[MonitorSettings | None] = ()) -> None:
        self.settings = settings
        self._files: dict[int, IO[str]] = {}
        self._stack = contextlib.ExitStack()
        # All episodes, as a Monitor keeps them. The older ones are in a file, so that memory stays flat.
        self._recent = bytearray()
        self._older: IO[bytes] | None = None
        self._lost: OSError | None = None

    def on_episode(self, env: int, info: dict[str, Any], total: float, lost: float, steps: int) -> None:
        settings = self.settings[env]
        if settings is None:
            return
        # From 3.12 on, sum() adds back what rounding lost.
        if sys.version_info >= (3, 12) and math.isfinite(lost):
            total += lost
        # round(x, 6) goes by way of a text, and takes as long as a step of a small pool.
        elapsed = time.time() - settings.t_start
        seconds = round(1e6 * elapsed) / 1e6
        self._recent += _ROW.pack(env, total, steps, elapsed)
        if len(self._recent) > _MOST_IN_MEMORY:
            self._move_to_file()
        episode = {"r": total if total.is_integer() else round(total, 6), "l": steps, "t": seconds}
        for key in settings.info_keywords:
            episode[key] = info[key]
        info["episode"] = episode
        if settings.path is not None:
            if env not in self._files:
                self._files[env] = self._stack.enter_context(open(settings.path, "a", newline="\n"))  # noqa: SIM115
            csv.writer(self._files[env]).writerow(episode.values())
            self._files[env].flush()

    def _move_to_file(self) -> None:
        try:
            if self._lost is None:
                self._older = self._older or self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                if self._older.write(self._recent) != len(self._recent):
                    raise OSError("the disk is full")
        except OSError as error:
            self._lost = error
        self._recent.clear()

    def histories(self, envs: Sequence[int], strict: bool) -> list[History]:
        """Unless `strict`, they lack what could not be written."""
        if self._lost is not None and strict:
            raise OSError(f"the Monitors' earlier episodes could not be kept in {tempfile.gettempdir()}: {self._lost}")
        older = b""
        if self._older is not None:
            self._older.seek(0)
            older = self._older.read()
        found: dict[int, History] = {env: ([], [], []) for env in envs}
        for env, *row in _ROW.iter_unpack(older[: len(older) - len(older) % _ROW.size] + self._recent):
            for column, value in zip(found.get(env, ()), row, strict=False):
                column.append(value)  # type: ignore[attr-defined]
        return [found[env] for env in envs]

    def close(self) -> None:
        self._stack.close()

"""What SB3's Monitor does at the end of an episode, for envs that have no real one around them."""

import contextlib
import csv
import dataclasses
import struct
import tempfile
from collections.abc import Sequence
from typing import IO, Any

# A Monitor's episode_returns, episode_lengths and episode_times, and the names that reach them.
History = tuple[list[float], list[int], list[float]]
HISTORY_NAMES = (
    "episode_returns", "episode_lengths", "episode_times", "get_episode_rewards", "get_episode_lengths",
    "get_episode_times",
)  # fmt: skip
_ROW = struct.Struct("=IIdd")  # the env, and its episode's length, return and time


@dataclasses.dataclass(frozen=True)
class MonitorSettings:
    t_start: float
    path: str | None = None  # a CSV file that has its header already
    info_keywords: tuple[str, ...] = ()


class Monitors:
    """The emulated Monitors of a pool.

    client/bindings/episodes.h does the work at an episode's end, with this class's public members.
    """

    MOST_RECENT = 1 << 16  # bytes

    def __init__(self) -> None:
        self.settings: Sequence[MonitorSettings | None] = ()
        # For each env with a Monitor, its start time and whether its episodes need complete().
        self.plans: list[tuple[float, bool] | None] = []
        self._files: dict[int, IO[str]] = {}
        self._stack = contextlib.ExitStack()
        # All episodes, as a Monitor keeps them. The older ones are in a file, so that memory stays flat.
        self.recent = bytearray()
        self._older: IO[bytes] | None = None
        self._lost: OSError | None = None

    def configure(self, settings: Sequence[MonitorSettings | None]) -> None:
        self.settings = settings
        self.plans[:] = [(one.t_start, bool(one.info_keywords or one.path)) if one else None for one in settings]

    def complete(self, env: int, info: dict[str, Any], episode: dict[str, Any]) -> None:
        """Adds the `info_keywords` to `episode`, and writes its row to the CSV file."""
        settings = self.settings[env]
        assert settings is not None
        for key in settings.info_keywords:
            episode[key] = info[key]
        if settings.path is not None:
            if env not in self._files:
                self._files[env] = self._stack.enter_context(open(settings.path, "a", newline="\n"))  # noqa: SIM115
            csv.writer(self._files[env]).writerow(episode.values())
            self._files[env].flush()

    def move_to_file(self) -> None:
        try:
            if self._lost is None:
                self._older = self._older or self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                if self._older.write(self.recent) != len(self.recent):
                    raise OSError("the disk is full")
        except OSError as error:
            self._lost = error
        self.recent.clear()

    def histories(self, envs: Sequence[int], strict: bool) -> list[History]:
        """Each env's history. If older episodes could not be written, `strict` raises, and else they are left out."""
        if self._lost is not None and strict:
            raise OSError(f"the Monitors' earlier episodes could not be kept in {tempfile.gettempdir()}: {self._lost}")
        older = b""
        if self._older is not None:
            self._older.seek(0)
            older = self._older.read()
        found: dict[int, History] = {env: ([], [], []) for env in envs}
        for env, steps, total, seconds in _ROW.iter_unpack(older[: len(older) - len(older) % _ROW.size] + self.recent):
            for column, value in zip(found.get(env, ()), (total, steps, seconds), strict=False):
                column.append(value)  # type: ignore[attr-defined]
        return [found[env] for env in envs]

    def set_histories(self, each: dict[int, History]) -> None:
        """Replaces all recorded episodes with these."""
        self.recent.clear()
        if self._older is not None:
            self._older.truncate(self._older.seek(0))
        for env, (totals, lengths, times) in each.items():
            self.recent += b"".join(_ROW.pack(env, *row) for row in zip(lengths, totals, times, strict=True))

    def close(self) -> None:
        self._stack.close()

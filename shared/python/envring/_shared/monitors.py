"""What SB3's Monitor does at the end of an episode, for envs that have no real one around them."""

import contextlib
import csv
import dataclasses
import math
import sys
import time
from collections.abc import Sequence
from typing import IO, Any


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

    def on_episode(self, env: int, info: dict[str, Any], total: float, lost: float, steps: int) -> None:
        settings = self.settings[env]
        if settings is None:
            return
        # From 3.12 on, sum() adds back what rounding lost.
        if sys.version_info >= (3, 12) and math.isfinite(lost):
            total += lost
        # round(x, 6) goes by way of a text, and takes as long as a step of a small pool.
        seconds = round(1e6 * (time.time() - settings.t_start)) / 1e6
        episode = {"r": total if total.is_integer() else round(total, 6), "l": steps, "t": seconds}
        for key in settings.info_keywords:
            episode[key] = info[key]
        info["episode"] = episode
        if settings.path is not None:
            if env not in self._files:
                self._files[env] = self._stack.enter_context(open(settings.path, "a", newline="\n"))  # noqa: SIM115
            csv.writer(self._files[env]).writerow(episode.values())
            self._files[env].flush()

    def close(self) -> None:
        self._stack.close()

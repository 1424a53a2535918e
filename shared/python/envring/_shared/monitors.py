"""What SB3's Monitor does at the end of an episode, for envs that have no real one around them."""

import contextlib
import csv
import dataclasses
from collections.abc import Sequence
from typing import IO, Any

from envring._shared.log_files import GuardedLog


@dataclasses.dataclass(frozen=True)
class MonitorSettings:
    t_start: float
    path: str | None = None  # a CSV file that has its header already
    info_keywords: tuple[str, ...] = ()


class Monitors:
    """The emulated Monitors of a pool.

    client/bindings/episodes.h does the work at an episode's end, with this class's public members.
    """

    def __init__(self) -> None:
        self.settings: Sequence[MonitorSettings | None] = ()
        # For each env with a Monitor, its start time and whether its episodes need complete().
        self.plans: list[tuple[float, bool] | None] = []
        self._files: dict[int, IO[str]] = {}
        self._stack = contextlib.ExitStack()

    def configure(self, settings: Sequence[MonitorSettings | None]) -> None:
        self.settings = settings
        self.plans[:] = [(one.t_start, bool(one.info_keywords or one.path)) if one else None for one in settings]

    def complete(self, env: int, info: dict[str, Any], episode: dict[str, Any]) -> None:
        """Adds the `info_keywords` to `episode`, and writes its row to the CSV file."""
        settings = self.settings[env]
        assert settings is not None
        for key in settings.info_keywords:
            episode[key] = info[key]
        if file := self.file_of(env):
            csv.writer(file).writerow(episode.values())
            file.flush()

    def file_of(self, env: int) -> Any:
        """The env's CSV file, or None."""
        path = getattr(self.settings[env], "path", None)
        if path is not None and env not in self._files:
            self._files[env] = GuardedLog.of(open(path, "a", newline="\n"))  # noqa: SIM115
            self._stack.callback(self._files[env].close)
        return self._files.get(env)

    def close(self) -> None:
        self._stack.close()

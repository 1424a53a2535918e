"""Builds an env again, in a worker that replaces another, without losing what the first one wrote."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import Any

from envring._shared import patches


def _start_time(filename: str, extension: str) -> float | None:
    """The start time in the header of the Monitor file that `filename` stands for, or None if there is no file."""
    if not filename.endswith(extension):
        filename = os.path.join(filename, extension) if os.path.isdir(filename) else f"{filename}.{extension}"
    try:
        with open(filename) as file:
            return json.loads(file.readline()[1:])["t_start"]
    except (OSError, ValueError, KeyError):
        return None


@contextlib.contextmanager
def keeping_monitor_files() -> Iterator[None]:
    """Within this block, SB3's Monitor appends to a CSV file that exists, and keeps that file's clock."""
    module = sys.modules.get("stable_baselines3.common.monitor")
    if module is None:
        yield
        return
    original = module.Monitor.__init__

    def appending(self: Any, env: Any, filename: Any = None, *args: Any, **kwargs: Any) -> None:
        t_start = _start_time(os.fspath(filename), self.EXT) if filename is not None else None
        if t_start is None:
            original(self, env, filename, *args, **kwargs)
        else:
            original(self, env, filename, *args[:3], **{**kwargs, "override_existing": False})
            self.t_start = t_start

    lease = patches.replace(patches.Patch.MONITOR_APPENDS, module.Monitor, "__init__", lambda _: appending)
    try:
        yield
    finally:
        del lease

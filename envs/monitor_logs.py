"""What SB3's Monitors have logged. It is no part of a snapshot, and a run that resumes takes it along."""

import os
from pathlib import Path
from typing import IO, Any

from envring._envs.stack.recognition import full_name

MONITOR = "stable_baselines3.common.monitor.Monitor"
# One Monitor's log: "t_start", "total_steps", "history" as in envring._shared.monitors, and its file's "text".
Log = dict[str, Any]


def log_of(t_start: float, total_steps: int, history: Any, path: str | None) -> Log:
    text = Path(path).read_bytes() if path is not None and os.path.isfile(path) else None
    return {"t_start": t_start, "total_steps": total_steps, "history": history, "text": text}


def rewrite(file: IO[str], text: bytes) -> None:
    """Replaces the content of a file that a logger has open, and goes on writing to."""
    file.flush()
    Path(file.name).write_bytes(text)
    file.seek(0, os.SEEK_END)


def is_monitor(layer: Any) -> bool:
    return MONITOR in map(full_name, type(layer).__mro__)


def read(stack: Any) -> list[Log]:
    """The log of each Monitor in `stack`, which is an env's layers."""
    return [
        log_of(
            monitor.t_start,
            monitor.total_steps,
            (monitor.episode_returns, monitor.episode_lengths, monitor.episode_times),
            monitor.results_writer and monitor.results_writer.file_handler.name,
        )
        for monitor in filter(is_monitor, stack)
    ]


def write(stack: Any, logs: list[Log]) -> None:
    for monitor, log in zip(filter(is_monitor, stack), logs, strict=False):
        monitor.t_start, monitor.total_steps = log["t_start"], log["total_steps"]
        monitor.episode_returns, monitor.episode_lengths, monitor.episode_times = log["history"]
        if monitor.results_writer and log["text"] is not None:
            rewrite(monitor.results_writer.file_handler, log["text"])

"""What SB3's Monitors have logged. It is no part of a snapshot, and a run that resumes takes it along."""

import csv
from typing import Any

from envring._envs.stack.recognition import full_name
from envring._shared.log_files import GuardedLog, rewrite, text_of

MONITOR = "stable_baselines3.common.monitor.Monitor"
# One Monitor's log: "t_start", "total_steps", "history" as in envring._shared.monitors, and its file's "text".
Log = dict[str, Any]


def log_of(t_start: float, total_steps: int, history: Any, file: Any) -> Log:
    return {"t_start": t_start, "total_steps": total_steps, "history": history, "text": text_of(file)}


def guarded_file_of(writer: Any) -> Any:
    """The file of SB3's ResultsWriter, which is guarded from now on. None for no writer."""
    if writer and (file := GuardedLog.of(writer.file_handler)) is not writer.file_handler:
        writer.file_handler, writer.logger = file, csv.DictWriter(file, writer.logger.fieldnames)
    return writer and writer.file_handler


def is_monitor(layer: Any) -> bool:
    return MONITOR in map(full_name, type(layer).__mro__)


def read(stack: Any) -> list[Log]:
    """The log of each Monitor in `stack`, which is an env's layers."""
    return [
        log_of(
            monitor.t_start,
            monitor.total_steps,
            (monitor.episode_returns, monitor.episode_lengths, monitor.episode_times),
            guarded_file_of(monitor.results_writer),
        )
        for monitor in filter(is_monitor, stack)
    ]


def write(stack: Any, logs: list[Log]) -> None:
    for monitor, log in zip(filter(is_monitor, stack), logs, strict=False):
        monitor.t_start, monitor.total_steps = log["t_start"], log["total_steps"]
        monitor.episode_returns, monitor.episode_lengths, monitor.episode_times = log["history"]
        rewrite(guarded_file_of(monitor.results_writer), log["text"])

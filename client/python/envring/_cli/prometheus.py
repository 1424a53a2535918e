"""Writes pools' statistics in Prometheus's text format, for node_exporter's textfile collector."""

import os
from collections.abc import Iterator
from typing import Any

# The metric's name, its type, the statistic's key, and its help.
_OF_POOLS = [
    ("steps_total", "counter", "steps", "Env steps since the pool was made."),
    ("steps_per_second", "gauge", "steps_per_second", "Env steps a second over the recent window."),
    ("episodes_total", "counter", "episodes", "Episodes that have ended since the pool was made."),
    ("episode_return", "gauge", "episode_return", "The mean return of recent episodes."),
    ("episode_length", "gauge", "episode_length", "The mean length of recent episodes."),
    ("memory_bytes", "gauge", "memory_bytes", "The pool's memory, with what its processes share counted once."),
    ("window_seconds", "gauge", "window_seconds", "The length of the recent window."),
    ("env_seconds", "gauge", "env_seconds", "Time in envs within the window."),
    ("env_work_seconds", "gauge", "env_work_seconds", "The part of the time in envs that is their own work."),
    ("core_wait_seconds", "gauge", "core_wait_seconds", "The part of the time in envs spent waiting for a core."),
    ("barrier_seconds", "gauge", "barrier_seconds", "The part of the time in envs lost at the end of each step."),
    ("learner_seconds", "gauge", "learner_seconds", "Time in the learner within the window."),
    ("slowest_env", "gauge", "slowest_env", "The index of the env with the slowest steps."),
    ("slowest_env_seconds", "gauge", "slowest_env_seconds", "The typical step of the slowest env."),
]
_OF_WORKERS = [
    ("worker_memory_bytes", "gauge", "memory_bytes", "The worker's share of the pool's memory."),
    ("worker_rss_bytes", "gauge", "rss_bytes", "Resident memory, with all that the worker shares."),
    ("worker_growth_bytes_per_second", "gauge", "growth_bytes_per_second", "Recent growth of memory."),
    ("worker_open_fds", "gauge", "open_fds", "Open file descriptors."),
    ("worker_restarts_total", "counter", "restarts", "Times that the worker was replaced."),
]
_QUANTILES = {"p50": "0.5", "p90": "0.9", "p99": "0.99", "max": "1"}


def _family(name: str, kind: str, text: str, samples: list[tuple[dict[str, Any], Any]]) -> Iterator[str]:
    yield f"# HELP envring_{name} {text}\n# TYPE envring_{name} {kind}\n"
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    for labels, value in samples:
        if value is not None:
            joined = ",".join(f'{key}="{str(label).translate(escapes)}"' for key, label in labels.items())
            yield f"envring_{name}{{{joined}}} {value}\n"


def _lines(pools: list[dict[str, Any]]) -> Iterator[str]:
    ready = [({"pool": pool["id"], "env": pool["env"]}, pool) for pool in pools if pool["workers"]]
    for name, kind, key, text in _OF_POOLS:
        yield from _family(name, kind, text, [(labels, pool[key]) for labels, pool in ready])
    latencies = [
        ({**labels, "quantile": quantile}, pool["latency_seconds"][key])
        for labels, pool in ready
        for key, quantile in _QUANTILES.items()
    ]
    yield from _family("step_latency_seconds", "summary", "From sending actions to having results.", latencies)
    workers = [({**labels, "worker": i}, worker) for labels, pool in ready for i, worker in enumerate(pool["workers"])]
    for name, kind, key, text in _OF_WORKERS:
        yield from _family(name, kind, text, [(labels, worker[key]) for labels, worker in workers])


def write(path: str, pools: list[dict[str, Any]]) -> None:
    """Writes the file under another name and renames it, so that a scrape never sees half a file."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file")
    partial = f"{path}.{os.getpid()}.partial"
    with open(partial, "w", encoding="utf-8") as file:
        file.writelines(_lines(pools))
    os.replace(partial, path)

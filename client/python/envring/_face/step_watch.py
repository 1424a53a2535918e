"""Times the steps of a serial class, which has no server to do that."""

import collections
import time
from typing import Any

import numpy as np

_WINDOW_SECONDS, _MOST_STEPS = 10.0, 1 << 14


class StepWatch:
    def __init__(self, num_envs: int) -> None:
        self._num_envs, self._count = num_envs, 0
        self._steps: collections.deque[tuple[float, float]] = collections.deque(maxlen=_MOST_STEPS)

    def add(self, began: float) -> None:
        """Notes a step that has just ended. `began` is its time.perf_counter()."""
        self._count += 1
        self._steps.append((began, time.perf_counter()))

    def stats(self) -> dict[str, Any]:
        """The keys of a pool's statistics that are about steps. Those that only workers can measure are None."""
        since = time.perf_counter() - _WINDOW_SECONDS
        steps = np.array([step for step in self._steps if step[1] >= since]).reshape(-1, 2)
        latencies, window = steps[:, 1] - steps[:, 0], float(steps[-1, 1] - steps[0, 0]) if len(steps) else 0.0
        in_envs = float(latencies.sum())
        percentiles = np.percentile(latencies, [50, 90, 99, 100]).tolist() if len(steps) else [None] * 4
        return {
            "steps": self._count * self._num_envs,
            "steps_per_second": window and len(steps) * self._num_envs / window,
            "window_seconds": window,
            "env_seconds": in_envs,
            "learner_seconds": window - in_envs,
            "latency_seconds": dict(zip(("p50", "p90", "p99", "max"), percentiles, strict=True)),
            **dict.fromkeys(("env_work_seconds", "core_wait_seconds", "barrier_seconds", "env_cpu_seconds")),
            **dict.fromkeys(("slowest_env", "slowest_env_seconds", "episodes", "episode_return", "episode_length")),
        }

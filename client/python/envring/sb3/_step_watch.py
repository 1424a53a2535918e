"""Times the steps of a DummyVecEnv, which has no server to do that."""

import collections
import time
from typing import Any

import numpy as np

_WINDOW_SECONDS, _MOST_STEPS = 10.0, 1 << 14


class StepWatch:
    def __init__(self, num_envs: int) -> None:
        self._num_envs = num_envs
        self._steps: collections.deque[tuple[float, float]] = collections.deque(maxlen=_MOST_STEPS)

    def add(self, began: float) -> None:
        """Notes a step that has just ended. `began` is its time.perf_counter()."""
        self._steps.append((began, time.perf_counter()))

    def stats(self) -> dict[str, Any]:
        """Those of a pool's statistics that need no workers. Empty if there was no recent step."""
        since = time.perf_counter() - _WINDOW_SECONDS
        steps = np.array([step for step in self._steps if step[1] >= since])
        if not len(steps):
            return {}
        latencies, window = steps[:, 1] - steps[:, 0], float(steps[-1, 1] - steps[0, 0])
        in_envs, percentiles = float(latencies.sum()), np.percentile(latencies, [50, 90, 99, 100]).tolist()
        return {
            "steps_per_second": len(steps) * self._num_envs / window,
            "env_seconds": in_envs,
            "learner_seconds": window - in_envs,
            "latency_seconds": dict(zip(("p50", "p90", "p99", "max"), percentiles, strict=True)),
        }

"""A vector env's statistics in SB3's logger, and so in TensorBoard."""

import math
import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from envring.sb3._loggers import close_superseded
from envring.sb3._serial import DummyVecEnv
from envring.sb3._vec_env import SubprocVecEnv

# An off-policy algorithm ends a rollout at every step, and stats() asks the server.
_SECONDS_BETWEEN_ASKS = 1.0


def _flatten(stats: dict[str, Any]) -> dict[str, float]:
    values: dict[str, Any] = {key: stats.get(key) for key in ("steps_per_second", "slowest_env")}
    if total := stats["env_seconds"] + stats["learner_seconds"]:
        for part in ("env", "env_work", "core_wait", "barrier", "learner"):
            if stats[f"{part}_seconds"] is not None:
                values[f"{part}_share"] = stats[f"{part}_seconds"] / total
    for key, seconds in stats["latency_seconds"].items():
        values[f"latency_{key}_ms"] = seconds and 1e3 * seconds
    if workers := stats.get("workers"):
        growth = max(worker["growth_bytes_per_second"] for worker in workers)
        values["worker_rss_mib"] = max(worker["rss_bytes"] for worker in workers) / 2**20
        values["worker_growth_mib_per_min"] = growth * 60 / 2**20
        values["worker_open_fds"] = max(worker["open_fds"] for worker in workers)
        values["restarts"] = sum(worker["restarts"] for worker in workers)
    return {f"envring/{key}": value for key, value in values.items() if value is not None}


class StatsCallback(BaseCallback):
    """Records the vector env's statistics under "envring/". A figure of the workers is the largest among them.

    The callback also closes the logger of the model's previous learn(), unless the user set that logger. Over a vector
    env that is not envring's, it does nothing else.
    """

    def __init__(self, verbose: int = 0) -> None:
        super().__init__(verbose)
        self._values: dict[str, float] = {}
        self._asked = -math.inf

    def _on_training_start(self) -> None:
        close_superseded(self.model)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        envs = self.training_env.unwrapped
        if (
            isinstance(envs, SubprocVecEnv | DummyVecEnv)
            and abs(time.monotonic() - self._asked) > _SECONDS_BETWEEN_ASKS
        ):
            self._values, self._asked = _flatten(envs.stats()), time.monotonic()
        for key, value in self._values.items():
            self.logger.record(key, value)

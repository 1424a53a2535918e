"""Tells the user, once, when the trainer's own threads keep the workers from their cores."""

import threading
import time
from typing import Any

from envring._shared.errors import warn

_TEXT = (
    "{:.0%} of the time in envs is spent waiting for a core, while other threads of the trainer are busy. "
    "If they are a library's idle threads, set OMP_WAIT_POLICY=PASSIVE and OPENBLAS_NUM_THREADS=1 before Python "
    "starts, or give the trainer fewer threads."
)
# Shorter waits for a core come and go on any shared machine.
_LEAST_SECONDS = 0.5


def _in_other_threads() -> float:
    return time.process_time() - time.thread_time()


class Contention:
    def __init__(self) -> None:
        self._warned = False
        self._start()

    def _start(self) -> None:
        self._thread, self._began, self._earlier = threading.get_ident(), time.monotonic(), _in_other_threads()

    def check(self, stats: dict[str, Any]) -> None:
        if self._thread != threading.get_ident():
            return self._start()
        waited, in_envs = stats["core_wait_seconds"], stats["env_seconds"]
        costly = waited > max(_LEAST_SECONDS, 0.3 * in_envs, 0.1 * (in_envs + stats["learner_seconds"]))
        busy = _in_other_threads() - self._earlier > 0.25 * (time.monotonic() - self._began)
        if costly and busy and not self._warned:
            self._warned = True
            warn(_TEXT.format(waited / in_envs))

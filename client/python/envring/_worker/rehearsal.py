"""Gymnasium's AsyncVectorEnv builds and closes env 0 in the trainer, before it starts any worker.

That costs time, can leave a GL context behind, and a crash there ends the trainer. So we do it only
where it would silently change the program: when the first worker sees that building the env draws
from or seeds a global generator, or sets a signal's handler. The pool then starts again.
"""

import contextlib
import pickle
import random
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np


class Needed(Exception):
    pass


def _process_state(torch: Any) -> list[Any]:
    generators = [random.getstate(), np.random.get_state(legacy=False), torch and torch.get_rng_state().numpy()]
    return [pickle.dumps(generators), *map(signal.getsignal, signal.valid_signals())]


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """In the first worker, around the making of env 0."""
    torch = sys.modules.get("torch")
    before = _process_state(torch)
    yield
    if _process_state(torch) != before:
        raise Needed


def perform(env_fn: Callable[[], gym.Env]) -> None:
    # It has worked in a worker, so an error is only about this process, such as a thread that may not set handlers.
    with contextlib.suppress(Exception):
        env_fn().close()

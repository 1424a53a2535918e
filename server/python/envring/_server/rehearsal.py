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
from collections.abc import Iterator
from typing import Any

import numpy as np
from envring._shared.errors import RehearsalNeeded


def _process_state(torch: Any) -> list[Any]:
    generators = [random.getstate(), np.random.get_state(legacy=False), torch and torch.get_rng_state().numpy()]
    return [pickle.dumps(generators), *map(signal.getsignal, signal.valid_signals())]


@contextlib.contextmanager
def watching() -> Iterator[None]:
    """Surrounds the making of env 0 in the first worker, and raises RehearsalNeeded if that changes the process."""
    torch = sys.modules.get("torch")
    before = _process_state(torch)
    yield
    if _process_state(torch) != before:
        raise RehearsalNeeded

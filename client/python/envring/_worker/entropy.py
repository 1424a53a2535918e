"""Keeps unseeded random generators independent across the workers of a fresh template.

Under multiprocessing each worker imports for itself, so a generator that a module makes without a
seed differs between workers. Forks of one import would all draw the same numbers.
"""

import contextlib
import gc
import random
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import bit_generator


class Entropy:
    def __init__(self) -> None:
        self._unseeded: list[Any] = []
        self._python_state: Any = None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notes which of the generators made meanwhile took their seed from the system."""
        drawn: set[int] = set()
        module: Any = bit_generator
        draw_bits, seed_python = module.randbits, random.seed
        python_seeds: list[Any] = [None]

        def noting_draw(count: int) -> int:
            bits = draw_bits(count)
            drawn.add(bits)
            return bits

        def noting_seed(a: Any = None, version: int = 2) -> None:
            python_seeds[0] = a
            seed_python(a, version)

        module.randbits, random.seed = noting_draw, noting_seed
        try:
            yield
        finally:
            module.randbits, random.seed = draw_bits, seed_python
        # Python reseeds its own generator in a fork, even if it was seeded.
        self._python_state = None if python_seeds[0] is None else random.getstate()
        for candidate in gc.get_objects() if drawn else ():
            if issubclass(type(candidate), np.random.BitGenerator):
                seed = getattr(candidate.seed_seq, "entropy", None)
                if isinstance(seed, int) and seed in drawn:
                    self._unseeded.append(candidate)

    def renew(self, trainer_torch_seed: int | None = None) -> None:
        """In each worker."""
        for bits in self._unseeded:
            bits.state = type(bits)().state
        # np.random.seed() clears the seed sequence.
        if np.random.get_bit_generator().seed_seq is not None:  # type: ignore[attr-defined]
            np.random.seed()
        if self._python_state is not None:
            random.setstate(self._python_state)
        torch = sys.modules.get("torch")
        if torch is not None and torch.initial_seed() != trainer_torch_seed:
            torch.default_generator.seed()

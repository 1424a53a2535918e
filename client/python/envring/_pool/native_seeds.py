"""The seeds of native envs: checked as Gymnasium checks them, and kept for `np_random_seed`."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium.utils import seeding


def _for_worker(seed: int | None) -> Any:
    if seed is None or seed < 2**63:
        return seed
    return np.frombuffer(seed.to_bytes(4 * ((seed.bit_length() + 31) // 32), "little"), np.uint32)


def check_seeds(seeds: Iterable[Any]) -> None:
    for seed in seeds:
        if seed is not None and (not isinstance(seed, int) or seed < 0):
            seeding.np_random(seed)  # raises Gymnasium's error


class NativeSeeds:
    def __init__(self, num_envs: int) -> None:
        """Each env gets a seed from entropy, as in Gymnasium."""
        self._seeds = [secrets.randbits(128) for _ in range(num_envs)]
        self._unsent = set(range(num_envs))

    def for_reset(self, envs: Sequence[int], seeds: Sequence[Any]) -> list[Any]:
        check_seeds(seeds)
        sent = []
        for env, seed in zip(envs, seeds, strict=True):
            if seed is not None:
                self._seeds[env] = int(seed)
            sent.append(_for_worker(self._seeds[env]) if seed is not None or env in self._unsent else None)
            self._unsent.discard(env)
        return sent

    def forget(self) -> None:
        """Marks every seed as unknown, which Gymnasium calls -1, after the random streams were set directly."""
        self._seeds, self._unsent = [-1] * len(self._seeds), set()

    def seed_of(self, env: int) -> int:
        return self._seeds[env]

    def first_generator(self, env: int) -> np.random.Generator | None:
        """The generator that its first reset will give the env, or None if it has had that reset."""
        return np.random.default_rng(self._seeds[env]) if env in self._unsent else None

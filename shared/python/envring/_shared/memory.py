"""Refuses a number of envs that cannot fit in memory, after building only a few."""

import mmap
from pathlib import Path

from envring import _core
from envring._shared.errors import PoolTooLarge

_LEAST_SAMPLE, _LEAST_GROWTH = 32, 16 << 20


def _resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


class Forecast:
    """Projects the memory of all `num_envs` envs from those that this process builds."""

    def __init__(self, num_envs: int) -> None:
        self._num_envs, self._built = num_envs, 0
        self._available = self._start = 0

    def count_one(self) -> None:
        """Call it once for each env. Raises PoolTooLarge."""
        self._built += 1
        # The first envs also pay for imports and caches, so the sample starts after them.
        if self._built == _LEAST_SAMPLE:
            self._start, self._available = _resident(), _core.available_memory()
        elif self._built % _LEAST_SAMPLE == 0 and (growth := _resident() - self._start) >= _LEAST_GROWTH:
            needed = growth / (self._built - _LEAST_SAMPLE) * (self._num_envs - _LEAST_SAMPLE)
            if needed > self._available:
                raise PoolTooLarge(
                    f"a pool of {self._num_envs} envs needs about {needed / 2**30:.1f} GiB of memory, and "
                    f"{self._available / 2**30:.1f} GiB is available. Use fewer envs."
                )

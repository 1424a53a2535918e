"""Chooses how to run each stretch of a rollout, from the times of the earlier ones. No choice changes a result."""

import dataclasses
import math
import time
from typing import Any, NamedTuple

from envring._core import usable_cores

# A way is the share of the busy envs that a pass of the policy waits for, or None for lockstep.
Way = float | None

_SOME = 0.4  # under half, so that the pass comes before one of two workers has run dry
_WAYS: tuple[Way, ...] = (_SOME, 0.0, None)
_TRYING = 0.01  # the share of all time that may be lost in trying the other ways
_MARGIN = 1.02  # by which running ahead must beat lockstep
_MEMORY_SECONDS = 10.0
_LEAST_WAIT = 1e-4  # a pass costs about as much, even for a policy that costs nothing


class Stretch(NamedTuple):
    """Some steps, after which all envs are idle and level."""

    steps: int
    share: Way


@dataclasses.dataclass
class _Record:
    seconds: float = 0.0
    steps: float = 0.0
    updated_at: float = 0.0

    @property
    def cost(self) -> float:
        return self.seconds / self.steps


class Pace:
    def __init__(self) -> None:
        self._records: dict[Way, _Record] = {}
        self._own = 0.0  # the trainer's processor time in a step of lockstep
        self._clock = self._credit = 0.0
        self._count = self._trials = 0

    def plan(self, most: float, pool: Any) -> Stretch:
        steps, share = self._choose(pool) if most > 1 else (1, None)
        return Stretch(int(min(steps, most)), share)

    def _choose(self, pool: Any) -> tuple[float, Way]:
        records = self._records
        if self._count < 2:  # the first step has one-off costs
            return 1, None
        lockstep = records[None]
        wait = lockstep.cost - self._own
        if wait < max(self._own, _LEAST_WAIT):  # further passes would cost more than the whole wait
            return min(lockstep.steps + 1, 1 + 0.5 / lockstep.cost), None
        if len(records) == 1:
            stats = pool.stats()
            if stats["env_cpu_seconds"] > (usable_cores() - 0.75) * stats["env_seconds"]:
                return self._trial(_SOME, lockstep.cost), _SOME  # each pass takes a core from the envs
            return 256 if wait > self._own + 1e-3 else self._trial(0.0, lockstep.cost), 0.0
        best = min(records, key=lambda way: records[way].cost * (1 if way is None else _MARGIN))
        cost = records[best].cost
        other = [way for way in _WAYS if way != best][self._trials % 2]
        steps, extra = self._trial(other, cost), records[other].cost - cost if other in records else cost / 4
        if (self._credit if other in records else _TRYING * self._clock) >= steps * max(extra, cost / 20):
            self._trials, self._credit = self._trials + 1, 0.0
            return steps, other
        # A way that has only been lucky gets no long stretch.
        if best is None:
            return min(lockstep.steps + 1, 1 + 0.5 / cost), None
        return max(4 * records[best].steps, self._trial(best, cost)), best

    def _trial(self, way: Way, cost: float) -> float:
        """Running ahead may need many steps to show its gain, so later trials are longer."""
        return max(2, 0.05 / cost) if way is None else max(32 << min(self._trials // 2, 3), 0.1 / cost)

    def start(self) -> None:
        self._started = time.perf_counter(), time.thread_time()

    def stop(self, stretch: Stretch) -> None:
        """Notes the time since start()."""
        seconds = time.perf_counter() - self._started[0]
        if stretch.share is None:
            self._own = (time.thread_time() - self._started[1]) / stretch.steps
        others = (record.cost for way, record in self._records.items() if way != stretch.share)
        self._credit += _TRYING * seconds - max(0, seconds - stretch.steps * min(others, default=math.inf))
        self._credit = max(self._credit, -1.0)  # a pause of the whole job is no reason to stop trying
        self._clock, self._count = self._clock + seconds, self._count + 1
        record = self._records.setdefault(stretch.share, _Record())
        kept = math.exp((record.updated_at - self._clock) / _MEMORY_SECONDS) if self._count > 2 else 0
        record.seconds, record.steps = kept * record.seconds + seconds, kept * record.steps + stretch.steps
        record.updated_at = self._clock

    def describe(self) -> str:
        if None not in self._records:
            return "No step has been timed yet."
        text = f"A step takes {1e3 * self._records[None].cost:.2f} ms in lockstep"
        if ahead := [record.cost for way, record in self._records.items() if way is not None]:
            return f"{text}, and {1e3 * min(ahead):.2f} ms when the envs run ahead. The faster way is used."
        return (
            f"{text}, of which the trainer itself takes {1e3 * self._own:.2f} ms. So far that leaves nothing to gain."
        )

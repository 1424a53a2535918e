"""Recommends `workers` and the number of envs, from measurements."""

import dataclasses

from envring import _core
from envring._bench.lineup import OURS, OURS_TUNED, Subject
from envring._bench.rounds import Contender, Result, compare

# At this many steps a second, a pool's time is mostly hand-off, so a far larger pool is worth a try.
_CHEAP_STEPS_PER_SECOND = 500_000


@dataclasses.dataclass
class Advice:
    workers: int | None  # None if the default did best
    num_envs: int  # the fewest that reach 90% of the best rate
    steps_per_second: dict[int, float]  # for each number of envs that was tried

    def __str__(self) -> str:
        tried = ", ".join(f"{n}: {rate:,.0f}" for n, rate in self.steps_per_second.items())
        rising = self.num_envs == max(self.steps_per_second, default=0)
        why = "The rate was still rising there" if rising else "That is the fewest with 90% of the best rate"
        return (
            f"Recommended: workers={self.workers}{'' if self.workers else ' (the default)'}, "
            f"and at least {self.num_envs} envs.\n{why}. Steps/s by the number of envs: {tried}."
        )


def advise(subject: Subject, race: Result, seconds: float) -> Advice:
    workers, cores = race.settings[OURS_TUNED]["workers"], _core.usable_cores()
    one_each = workers == race.num_envs > cores
    cheap = race.rate(OURS_TUNED).median > _CHEAP_STEPS_PER_SECOND and subject.backend == "native"
    factors = (1, 4, 16, 64, 256, 1024) if cheap else (1, 2, 4, 8, 16)
    counts = sorted({cores * factor for factor in factors} | {race.num_envs})

    def workers_for(count: int) -> int | None:
        if race.ratio(OURS_TUNED, OURS).median < 1.05:
            return None
        return count if one_each else min(workers, count)

    field = [
        Contender(str(n), "envring_gymnasium", {"backend": subject.backend, "workers": workers_for(n)}, num_envs=n)
        for n in counts
    ]
    sweep = compare(subject.env, race.num_envs, field, 3, seconds)
    rates = {int(label): sweep.rate(label).median for label in sweep.rates}
    enough = min((n for n in rates if rates[n] >= 0.9 * max(rates.values())), default=race.num_envs)
    return Advice(workers_for(enough), enough, rates)

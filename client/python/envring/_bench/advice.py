"""Recommends `workers` and the number of envs, from measurements."""

import dataclasses

import envring
from envring import _core
from envring._bench import contenders
from envring._bench.lineup import OURS_TUNED, Subject
from envring._bench.rounds import Contender, Result, compare
from envring._pool.advice import on_workers

# At this many steps a second, a pool's time is mostly hand-off, so a far larger pool is worth a try.
_CHEAP_STEPS_PER_SECOND = 500_000


@dataclasses.dataclass
class Advice:
    workers: int | None  # None for the default
    num_envs: int  # the fewest that reach 90% of the best rate
    steps_per_second: dict[int, float]  # for each number of envs that was tried
    condition: str  # as explain() words it

    def __str__(self) -> str:
        tried = ", ".join(f"{n}: {rate:,.0f}" for n, rate in self.steps_per_second.items())
        rising = self.num_envs == max(self.steps_per_second, default=0)
        why = "The rate was still rising there" if rising else "That is the fewest with 90% of the best rate"
        return (
            f"Recommended: workers={self.workers}{'' if self.workers else ' (the default)'}, "
            f"and at least {self.num_envs} envs.\n{why}. Steps/s by the number of envs: {tried}.\n{self.condition}"
        ).strip()


def advise(subject: Subject, race: Result, seconds: float) -> Advice:
    envs = envring.make_vec(contenders.target(subject.env), race.num_envs, backend=subject.asked)
    for run, _ in contenders.gymnasium_face(envs):
        run(max(seconds, 0.3))
        (workers, condition), cores = on_workers(envs.stats()), _core.usable_cores()
    cheap = race.rate(OURS_TUNED).median > _CHEAP_STEPS_PER_SECOND and subject.backend == "native"
    factors = (1, 4, 16, 64, 256, 1024) if cheap else (1, 2, 4, 8, 16)
    counts = sorted({cores * factor for factor in factors} | {race.num_envs})

    def workers_for(count: int) -> int | None:
        return workers and min(workers, count)

    field = [
        Contender(str(n), "envring_gymnasium", {"backend": subject.asked, "workers": workers_for(n)}, num_envs=n)
        for n in counts
    ]
    sweep = compare(subject.env, race.num_envs, field, 3, seconds)
    rates = {int(label): sweep.rate(label).median for label in sweep.rates}
    enough = min((n for n in rates if rates[n] >= 0.9 * max(rates.values())), default=race.num_envs)
    return Advice(workers_for(enough), enough, rates, condition)

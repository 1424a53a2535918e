"""An episode's results, and the table of several."""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

_Z = statistics.NormalDist().inv_cdf(0.975)
_T = (12.706, 4.303, 3.182, 2.776)  # Student's, for one to four degrees of freedom


@dataclasses.dataclass(eq=False)
class Episode:
    """One episode. While it runs, the fields say how far it has come.

    `index` is its place in `seeds`, and `env` the env that runs it. `total_reward` is a float64 sum, and in `length` a
    chunk is one step. `terminated`, `truncated` and `info` are the last step's. `success` says whether any info had a
    true "is_success" or "success", and is None if none had either. `error` is what it crashed with, and `video` its
    clip's path. With `keep`, it has `observations`, `actions`, `rewards` and `infos`, by step. There is one more
    observation and info than there are steps.
    """

    index: int
    seed: int | None
    options: Any = dataclasses.field(default=None, repr=False)
    env: int = dataclasses.field(default=-1, repr=False)
    total_reward: Any = 0.0
    length: int = 0
    terminated: bool = False
    truncated: bool = False
    success: bool | None = None
    info: Any = dataclasses.field(default=None, repr=False)
    error: Exception | None = None
    video: str | None = dataclasses.field(default=None, repr=False)
    observations: Any = dataclasses.field(default=None, repr=False)
    actions: Any = dataclasses.field(default=None, repr=False)
    rewards: Any = dataclasses.field(default=None, repr=False)
    infos: Any = dataclasses.field(default=None, repr=False)

    @property
    def step(self) -> int:
        """The number of the step that the policy is asked for."""
        return self.length

    @property
    def name(self) -> str:
        return f"episode {self.index} (seed {self.seed})"


def _around_the_mean(values: Sequence[float]) -> tuple[float, float]:
    """Student's interval. From five degrees of freedom on, a series gives its quantile to within 0.2%."""
    if (freedom := len(values) - 1) == 0:
        return math.nan, math.nan
    terms = ((_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96, (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3) / 384)
    series = _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
    half = (_T[freedom - 1] if freedom <= len(_T) else series) * np.std(values, ddof=1) / math.sqrt(len(values))
    return float(np.mean(values) - half), float(np.mean(values) + half)


def _around_the_share(values: Sequence[bool]) -> tuple[float, float]:
    """Wilson's interval, which also holds where nearly all succeed or fail."""
    count, share = len(values), sum(values) / len(values)
    half = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4)
    return max(0.0, (count * share + _Z**2 / 2 - half) / (count + _Z**2)), (count * share + _Z**2 / 2 + half) / (
        count + _Z**2
    )


class Episodes(list[Episode]):
    """The results of evaluate(), which print as a table. Its intervals are Student's, and Wilson's for success."""

    def __getitem__(self, index: Any) -> Any:
        return Episodes(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def summary(self) -> dict[str, tuple[float, float, float]]:
        """The mean and its 95% interval, for "return", "length" and "success", over the episodes with no error."""
        if not (whole := [episode for episode in self if episode.error is None]):
            return {}
        returns = np.array(np.broadcast_arrays(*(episode.total_reward for episode in whole))).reshape(len(whole), -1).T
        columns: dict[str, Any] = {"return" + f"[{i}]" * (len(returns) > 1): one for i, one in enumerate(returns)}
        columns["length"] = [episode.length for episode in whole]
        rows = {name: (float(np.mean(values)), *_around_the_mean(values)) for name, values in columns.items()}
        if any(episode.success is not None for episode in whole):
            successes = [bool(episode.success) for episode in whole]
            rows["success"] = (sum(successes) / len(whole), *_around_the_share(successes))
        return rows

    def __repr__(self) -> str:
        crashed = [episode for episode in self if episode.error is not None]
        count = len(self) - len(crashed)
        lines = [f"{f'{count} episode' + 's' * (count != 1):16}{'mean':>10}   95% interval"]
        for name, row in self.summary().items():
            mean, low, high = (format(number, ".1%" if name == "success" else ".5g") for number in row)
            lines.append(f"{name:16}{mean:>10}   {'' if math.isnan(row[1]) else f'{low} to {high}'}".rstrip())
        lines += [f"Left out: {episode.name}, since it crashed. {cause_of(episode)}" for episode in crashed]
        return "\n".join(lines)


def cause_of(episode: Episode) -> str:
    """One line of its error. The text of a worker's loss may be an exception's traceback, whose last line matters."""
    lines = str(episode.error).strip().splitlines() or [""]
    return f"{type(episode.error).__name__}: {lines[-1 if lines[0].endswith('raised:') else 0]}"

"""Which episode runs next, and which is tried again."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from envring._episodes.episode import Episode, Episodes

_TRIES = 3  # of an episode that crashes, under on_failure="restart"


class Order(NamedTuple):
    seed: int | None
    options: Any
    env_fn: Any


def _one_each(name: str, values: Any, count: int) -> list[Any]:
    if values is None or isinstance(values, dict) or callable(values):
        return [values] * count
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"`{name}` must be a list with an entry for each seed, got {values!r:.80}")
    if len(values := list(values)) != count:
        lack = f"no entry in `{name}`" if len(values) < count else "no seed"
        raise ValueError(
            f"there are {count} seeds and {len(values)} `{name}`, so episode {min(count, len(values))} has {lack}"
        )
    return values


def orders_of(seeds: Any, options: Any, env_fns: Any) -> list[Order]:
    if isinstance(seeds, str) or not isinstance(seeds, Iterable):
        raise TypeError(f"`seeds` must have a seed for each episode, such as range(50), got {seeds!r:.80}")
    seeds = [seed.item() if isinstance(seed, np.integer) else seed for seed in seeds]
    orders = list(
        map(Order, seeds, _one_each("options", options, len(seeds)), _one_each("env_fns", env_fns, len(seeds)))
    )
    for index, (seed, _, env_fn) in enumerate(orders):
        if seed is not None and (type(seed) is not int or seed < 0):
            raise ValueError(f"the seed of episode {index} must be an integer from 0 up, got {seed!r:.80}")
        if env_fn is not None and not callable(env_fn):
            raise TypeError(f"the env function of episode {index} must be a function, got {env_fn!r:.80}")
    return orders


class Schedule:
    """When a worker with several envs is lost, it is not known which episode was the cause.

    So all of those are tried again, and any that is lost twice runs last and alone.
    """

    def __init__(self, orders: list[Order], restarts: bool) -> None:
        self.orders, self._tries = orders, _TRIES if restarts else 1
        self.finished: dict[int, Episode] = {}
        self._waiting, self._alone = collections.deque(range(len(orders))), collections.deque[int]()
        self._crashes, self._shared_losses = collections.Counter[int](), collections.Counter[int]()

    def next(self, others_run: bool) -> Episode | None:
        queue = self._waiting if self._waiting or others_run else self._alone
        if not queue:
            return None
        index = queue.popleft()
        return Episode(index, self.orders[index].seed, self.orders[index].options)

    def tries_again(self, episode: Episode, may_be_another: bool) -> bool:
        """Takes an episode that has crashed, perhaps through another episode in its worker."""
        index = episode.index
        if may_be_another and self._shared_losses[index] < 2:
            self._shared_losses[index] += 1
        else:
            self._crashes[index] += 1
        if self._crashes[index] == self._tries:
            return False
        (self._alone if self._shared_losses[index] == 2 else self._waiting).appendleft(index)
        return True

    def results(self) -> Episodes:
        return Episodes(self.finished[index] for index in sorted(self.finished))

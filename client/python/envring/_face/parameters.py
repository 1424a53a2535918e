"""get_parameters() and set_parameters(), for both the classes over a pool and the serial ones."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from envring._envs.families import registry
from envring._envs.saving.format import Fields
from envring._pool.options import chosen_envs


class Randomising:
    def get_parameters(self, env_ids: Iterable[int] | int | None = None) -> dict[str, np.ndarray]:
        """The parameters of each env's current episode, such as masses and frictions, with a row for each env."""
        each = self._get_parameters(chosen_envs(env_ids, self._count_envs()))
        stacked = {name: np.array([own[name] for own in each]) for name in (each[0] if each else ())}
        for columns in (family.columns for family in registry.FAMILIES):  # a plug-in's arrays are flat
            if all(name in stacked and stacked[name][0].size % count == 0 for name, count in columns.items()):
                stacked.update({name: stacked[name].reshape(len(each), -1, count) for name, count in columns.items()})
        return stacked

    def set_parameters(self, env_ids: Iterable[int] | int | None = None, **values: Any) -> None:
        """Changes parameters, named as in get_parameters(), from each env's next reset on.

        A value has a row for each env, or is one row for all. It must be finite, a mass above zero, and an inertia or a
        friction not negative. A new mass updates MuJoCo's constants and CartPole's total, but no inertia.

        Values last until they are set again, through restarts and snapshots. A later set_attr() of that name wins.
        In your own env they go to the nearest MjModel just before the reset, so a reset that builds one drops them.
        """
        envs = chosen_envs(env_ids, self._count_envs())
        known = self.get_parameters(envs[:1])
        each: list[Fields] = [{} for _ in envs]
        for name, value in values.items() if envs else ():
            if name not in known:
                raise ValueError(f"these envs have no parameter {name!r}. They have: {', '.join(known) or 'none'}")
            array, row = np.asarray(value, np.float64), known[name].shape[1:]
            if array.shape not in (row, (len(envs), *row)):
                raise ValueError(f"`{name}` must have shape {row} or {(len(envs), *row)}, got {array.shape}")
            for own, numbers in zip(each, np.broadcast_to(array, (len(envs), *row)), strict=True):
                own[name] = np.ravel(numbers)
        self._set_parameters(envs, each)

    # The methods below are as those of a Pool.

    def _count_envs(self) -> int:
        raise NotImplementedError

    def _get_parameters(self, envs: list[int]) -> list[Fields]:
        raise NotImplementedError

    def _set_parameters(self, envs: list[int], values: list[Fields]) -> None:
        raise NotImplementedError

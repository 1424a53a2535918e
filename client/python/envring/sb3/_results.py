"""Where SB3 batches observations, rewards and flags in a way of its own."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._face.batching import Batcher
from envring._pool.protocol import Results
from envring._shared import errors
from envring._shared.spaces import Leaf, nest

CUT_SHORT = "TimeLimit.truncated"


class Sb3Batcher(Batcher):
    """Batches as SB3 does, which never casts an observation to its space's dtype."""

    def stack_leaf(self, leaf: Leaf, values: list[Any]) -> Any:
        try:
            return np.stack(values)
        except ValueError:
            if leaf.kind:
                raise
        return np.fromiter(values, dtype=object)  # such as Sequences of different lengths


class _DeepBatcher(Sb3Batcher):
    """Batches nested spaces as SB3 does, which takes only one level of a Dict or a Tuple apart."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space)
        self.form = None

    def batch(self, values: Sequence[Any], envs: Any) -> Any:
        columns = [
            # A Box's row is an array, even of shape ().
            list(map(np.asarray, column)) if isinstance(leaf.space, spaces.Box) and type(column) is not list else column
            for leaf, column in zip(self.leaves, values, strict=True)
        ]
        each = [nest(self.space, iter(row)) for row in zip(*columns, strict=True)]
        keys = each[0] if isinstance(each[0], dict) else range(len(each[0]))
        stacked = {key: self.stack_leaf(Leaf(spaces.Space()), [obs[key] for obs in each]) for key in keys}
        return stacked if isinstance(each[0], dict) else tuple(stacked.values())


def batcher_for(space: spaces.Space) -> Batcher:
    batcher = Sb3Batcher(space)
    return _DeepBatcher(space) if any(len(leaf.path) > 1 for leaf in batcher.leaves) else batcher


def with_outcomes(step: tuple[Any, ...], results: Results) -> Any:
    """Puts rewards and flags of unusual types, such as an array or the integer 1, into a step's results."""
    observations, _, dones, infos = step
    usual = results.reward_dtype.type
    rewards = [None if env in results.outcomes else usual(reward) for env, reward in enumerate(results.rewards)]
    flags = list(dones)
    for env, (reward, terminated, truncated) in results.outcomes.items():
        rewards[env], flags[env] = reward, terminated or truncated
        infos[env][CUT_SHORT] = truncated and not terminated
    return observations, _stack_alike("reward", rewards), _stack_alike("`terminated` or `truncated`", flags), infos


def _stack_alike(field: str, values: list[Any]) -> np.ndarray:
    """Stacks the envs' values. SB3 takes any shape that all envs agree on, and else each must be one number."""
    with contextlib.suppress(ValueError):
        return np.stack(values)
    for env, value in enumerate(values):
        if np.asarray(value, dtype=object).size != 1:
            raise ValueError(f"the {field} of env {env} must be one number, and it is {errors.describe_value(value)}")
    return np.stack([np.reshape(value, ()) for value in values])

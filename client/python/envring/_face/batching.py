"""Makes one batched observation of a pool's results."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from envring._shared.spaces import Leaf, leaves_of, nest


class Batcher:
    """Batches observations as Gymnasium does. A face whose library batches differently overrides a method."""

    def __init__(self, space: gym.Space) -> None:
        self.space = space
        self.leaves = leaves_of(space)
        self.bare = [leaf.path for leaf in self.leaves] == [()]
        # The batch with each leaf's number in its place, for C++ to fill. None if only batch() can make it.
        self.form = nest(space, iter(range(len(self.leaves))))

    def batch(self, values: Sequence[Any], envs: Any) -> Any:
        """Returns one batched observation, from the `leaves` and the `envs` of a Results."""
        if self.bare and type(values[0]) is not list:
            return values[0]
        each = (self.stack(index, one, envs) if type(one) is list else one for index, one in enumerate(values))
        return nest(self.space, each)

    def stack_leaf(self, leaf: Leaf, values: list[Any]) -> Any:
        out: Any = create_empty_array(leaf.space, len(values)) if leaf.kind else None
        return concatenate(leaf.space, values, out)

    def takes_shape(self, leaf: Leaf, shape: tuple[int, ...]) -> bool:
        return shape == leaf.shape

    def stack(self, index: int, values: list[Any], envs: Any) -> Any:
        """Batches a leaf that has come as a list, since its rows could not hold it."""
        leaf = self.leaves[index]
        try:
            return self.stack_leaf(leaf, values)
        except (ValueError, TypeError) as error:
            key = "".join(f"[{key!r}]" for key in leaf.path)
            for row, value in enumerate(values):
                array = np.asarray(value, dtype=object if isinstance(value, list) else None)
                where = f"the observation{key} of env {row if envs is None else envs[row]}"
                if leaf.kind and not self.takes_shape(leaf, array.shape):
                    raise ValueError(
                        f"{where} has shape {array.shape}, and its space has shape {leaf.shape}"
                    ) from error
                if leaf.dtype is not None and not np.can_cast(np.asarray(value).dtype, leaf.dtype, "same_kind"):
                    raise TypeError(
                        f"{where} has dtype {np.asarray(value).dtype}, and its space has {leaf.dtype}"
                    ) from error
            raise

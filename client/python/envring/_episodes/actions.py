"""Takes a policy's batch of actions apart, and refuses one that does not fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._episodes.episode import Episode
from envring._rollouts import batches
from envring._shared.errors import describe_value


def rows_of(space: spaces.Space, given: Any, episodes: Sequence[Episode], are_chunks: bool) -> Any:
    """An array or a list with each episode's action. A chunk may be shorter than its space."""
    if space.shape is not None and type(given) is np.ndarray and given.shape == (len(episodes), *space.shape):
        return given
    if isinstance(space, spaces.Dict | spaces.Tuple) and type(given) is not list:
        keys: Any = list(space.keys()) if isinstance(space, spaces.Dict) else range(len(space))
        _check_parts(space, given, episodes[0])
        parts = {key: rows_of(space[key], given[key], episodes, are_chunks) for key in keys}
        rows = zip(*parts.values(), strict=True)
        return [dict(zip(keys, row, strict=True)) if isinstance(space, spaces.Dict) else row for row in rows]
    if type(given) is tuple and len(given) == 2 and space.shape is not None and np.ndim(given[0]) > len(space.shape):
        raise ValueError(f"the policy has returned a tuple for {episodes[0].name}. Return only the actions.")
    column = batches.as_numpy(None, given)
    if getattr(column, "ndim", 1) == 0 or len(column) != len(episodes):
        names = episodes[0].name + f" and {len(episodes) - 1} more" * (len(episodes) > 1)
        raise ValueError(
            f"the policy must return a row for each observation that it got, which are those of {names}. "
            f"It returned {describe_value(given)}"
        )
    return [_checked(space, action, episode, are_chunks) for action, episode in zip(column, episodes, strict=True)]


def _check_parts(space: Any, given: Any, episode: Episode) -> None:
    if isinstance(space, spaces.Dict):
        fits = isinstance(given, dict) and given.keys() == set(space.keys())
    else:
        fits = isinstance(given, tuple) and len(given) == len(space)
    if not fits:
        raise ValueError(f"the policy's action for {episode.name} is {describe_value(given)}, and its space is {space}")


def _checked(space: Any, action: Any, episode: Episode, is_a_chunk: bool) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        _check_parts(space, action, episode)
        return batches.mapped(lambda part, value: _checked(part, value, episode, is_a_chunk), space, action)
    if space.shape is None:
        return action
    action = batches.as_numpy(None, action) if hasattr(action, "detach") else action
    shape, wanted = np.shape(action), space.shape
    is_shorter = is_a_chunk and len(shape) == len(wanted) and shape[1:] == wanted[1:] and 0 < shape[0] < wanted[0]
    if shape != wanted and not is_shorter:
        raise ValueError(f"the policy's action for {episode.name} has the shape {shape}, and its space has {wanted}")
    return action

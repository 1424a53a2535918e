"""The rare cases of Gymnasium's observations, infos, rewards and flags."""

import contextlib
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from envring._client import Layout
from envring._face.batching import Batcher
from envring._pool.protocol import Results
from envring._shared import errors
from envring._shared.spaces import Leaf


class CastingBatcher(Batcher):
    """Batches as AsyncVectorEnv's shared memory does, which casts any observation and copies it flat."""

    def stack_leaf(self, leaf: Leaf, values: list[Any]) -> Any:
        if not leaf.kind:
            return super().stack_leaf(leaf, values)
        rows = np.empty((len(values), *leaf.shape), leaf.dtype)
        for row, value in zip(rows.reshape(len(values), -1), values, strict=True):
            row[:] = np.asarray(value, leaf.dtype).ravel()
        return rows

    def takes_shape(self, leaf: Leaf, shape: tuple[int, ...]) -> bool:
        return math.prod(shape) in (1, math.prod(leaf.shape))


class _Columns(types.SimpleNamespace):
    """Gymnasium's own batching of infos, except that a value which does not fit is not an error."""

    def _add_info(self, infos: dict[Any, Any], info: dict[Any, Any], row: int) -> dict[Any, Any]:
        for key, value in info.items():
            column = infos.get(key)
            clash = column is not None and isinstance(column, dict) != isinstance(value, dict)
            if not clash or key == "final_obs":
                try:
                    VectorEnv._add_info(self, infos, {key: value}, row)  # type: ignore[arg-type]
                    continue
                except (ValueError, TypeError, OverflowError):
                    pass
            mask = infos.setdefault(f"_{key}", np.zeros(self.num_envs, dtype=np.bool_))
            if not (isinstance(column, np.ndarray) and column.dtype == object and column.ndim == 1):
                infos[key] = np.full(self.num_envs, None, dtype=object)
                for other in np.flatnonzero(mask):
                    infos[key][other] = _row_of(column, other)
            infos[key][row], mask[row] = value, True
        return infos


def _row_of(column: Any, row: Any) -> Any:
    if not isinstance(column, dict):
        return column[row]
    present = (key for key in column if f"_{key}" in column and column[f"_{key}"][row])
    return {key: _row_of(column[key], row) for key in present}


def add_info(infos: dict[Any, Any], info: dict[Any, Any], row: int, rows: int) -> None:
    if not hasattr(info, "items"):
        raise ValueError(f"the info of env {row} must be a dict, and it is {errors.describe_value(info)}")
    _Columns(num_envs=rows)._add_info(infos, info, row)


def infos_through(add: Callable[..., dict[str, Any]], layout: Layout, results: Results) -> dict[str, Any]:
    """Batches the infos with a subclass's own _add_info(), which gets what Gymnasium's workers would send."""
    infos: dict[str, Any] = {}
    after_resets = layout.reset_infos(results, [None] * len(results.rewards))
    for row, info in enumerate(layout.infos_by_env(results)):
        if row in results.resets:
            info = {"final_info": info, "final_obs": results.resets[row][0], **after_resets[row]}
        infos = add(infos, info, row)
    return infos


def outcomes_of(results: Results) -> list[np.ndarray]:
    """The rewards and both flags, when some are of unusual types, such as a reward for each of several objectives."""
    usual = {"reward": results.rewards, "`terminated`": results.terminated, "`truncated`": results.truncated}
    # The step that resets an env gives a zero, which Gymnasium cannot stack with other envs' arrays.
    is_blank = ~np.any(list(usual.values()), axis=0)
    is_blank[list(results.outcomes)] = False
    columns = []
    for place, (name, column) in enumerate(usual.items()):
        values = [results.outcomes[row][place] if row in results.outcomes else one for row, one in enumerate(column)]
        columns.append(_stack(name, values, column.dtype, is_blank, results.envs))
    return columns


def _stack(name: str, values: list[Any], dtype: Any, is_blank: np.ndarray, envs: Any) -> np.ndarray:
    """Any shape will do that the envs agree on. Otherwise each value must be one number."""
    with contextlib.suppress(ValueError, TypeError, RuntimeError):
        given = np.array([value for value, blank in zip(values, is_blank, strict=True) if not blank], dtype)
        stacked = np.zeros((len(values), *given.shape[1:]), dtype)
        stacked[~is_blank] = given
        return stacked
    numbers = np.zeros(len(values), dtype)
    for row, value in enumerate(values):
        try:
            numbers[row] = np.asarray(value).item()
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"the {name} of env {row if envs is None else envs[row]} must be one number, or have the shape of the "
                f"other envs', and it is {errors.describe_value(value)}"
            ) from error
    return numbers

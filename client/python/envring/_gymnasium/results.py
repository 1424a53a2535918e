"""The rare cases of Gymnasium's infos and rewards."""

import types
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from envring._pool.protocol import Results
from envring._shared import errors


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


def fill_in_rewards(results: Results) -> None:
    """Writes the rewards of unusual types into `results.rewards`. An array of one element counts as that element."""
    for row, (reward, *_) in results.outcomes.items():
        try:
            results.rewards[row] = reward if np.ndim(reward) == 0 else np.asarray(reward).item()
        except (ValueError, TypeError, RuntimeError) as error:
            env = row if results.envs is None else results.envs[row]
            raise ValueError(
                f"the reward of env {env} must be one number, and it is {errors.describe_value(reward)}"
            ) from error

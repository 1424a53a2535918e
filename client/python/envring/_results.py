"""The rare cases of building a step's results, which the C++ unpacker leaves to Python."""

import contextlib
import types
from collections.abc import Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from envring import _errors, _spaces
from envring._monitors import Monitors
from envring._video.tap import Tap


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
            infos[key] = np.full(self.num_envs, None, dtype=object)
            for other in np.flatnonzero(mask):
                infos[key][other] = row_of(column, other)
            infos[key][row], mask[row] = value, True
        return infos


def row_of(column: Any, row: Any) -> Any:
    if not isinstance(column, dict):
        return column[row]
    present = (key for key in column if f"_{key}" in column and column[f"_{key}"][row])
    return {key: row_of(column[key], row) for key in present}


class Hooks:
    """For Gymnasium's face. It holds no reference to the pool, so that the pool can be collected."""

    warn = staticmethod(_errors.warn)
    stack = staticmethod(np.stack)

    def __init__(self, space: spaces.Space, monitors: Monitors) -> None:
        self.space = space
        self.leaves = _spaces.leaves_of(space)
        self.bare = [leaf.path for leaf in self.leaves] == [()]
        self.on_episode = monitors.on_episode
        self.taps: list[Tap] = []

    def on_tap(self, file: int, reply: int, env: int, seconds: float) -> None:
        self.taps.append(Tap(file, reply, env, seconds))

    def nest(self, values: list[Any]) -> Any:
        return _spaces.nest(self.space, iter(values))

    def batch(self, values: list[Any], envs: Sequence[int] | None) -> Any:
        """`values` has for each leaf its array, or a list if some env's did not fit the array."""
        for i, leaf in enumerate(self.leaves):
            if isinstance(values[i], list):
                values[i] = self._stack_or_explain(leaf, values[i], envs)
        return self.nest(values)

    def stack_leaf(self, leaf: _spaces.Leaf, values: list[Any]) -> Any:
        out: Any = create_empty_array(leaf.space, len(values)) if leaf.kind else None
        return concatenate(leaf.space, values, out)

    def _stack_or_explain(self, leaf: _spaces.Leaf, values: list[Any], envs: Any) -> Any:
        try:
            return self.stack_leaf(leaf, values)
        except (ValueError, TypeError) as error:
            key = "".join(f"[{key!r}]" for key in leaf.path)
            for row, value in enumerate(values):
                array = np.asarray(value, dtype=object if isinstance(value, list) else None)
                where = f"the observation{key} of env {row if envs is None else envs[row]}"
                if leaf.kind and array.shape != leaf.shape:
                    raise ValueError(
                        f"{where} has shape {array.shape}, and its space has shape {leaf.shape}"
                    ) from error
                if leaf.dtype is not None and not np.can_cast(np.asarray(value).dtype, leaf.dtype, "same_kind"):
                    raise TypeError(
                        f"{where} has dtype {np.asarray(value).dtype}, and its space has {leaf.dtype}"
                    ) from error
            raise

    @staticmethod
    def add_info(infos: dict[Any, Any], info: dict[Any, Any], row: int, rows: int) -> None:
        if not hasattr(info, "items"):
            raise ValueError(f"the info of env {row} must be a dict, and it is {_errors.describe_value(info)}")
        _Columns(num_envs=rows)._add_info(infos, info, row)

    @staticmethod
    def set_reward(rewards: np.ndarray, row: int, env: int, reward: Any) -> None:
        """For a reward of an unusual type. An array of one element stands for that element."""
        try:
            rewards[row] = reward if np.ndim(reward) == 0 else np.asarray(reward).item()
        except (ValueError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"the reward of env {env} must be one number, and it is {_errors.describe_value(reward)}"
            ) from error

    @staticmethod
    def raise_error(who: str, bad_input: bool, text: str, packed: bytes) -> NoReturn:
        if packed:
            raise _errors.unpack(text, packed)
        raise (ValueError if bad_input else _errors.Error)(f"{who}: {text}")

    @staticmethod
    def raise_reset_needed(env: int, method: str = "step") -> NoReturn:
        raise gym.error.ResetNeeded(f"Cannot call {method}() before calling reset(): env {env} needs one")


class Sb3Hooks(Hooks):
    """For SB3's face, which casts nothing and takes only one level of a Dict or Tuple apart."""

    def __init__(self, space: spaces.Space, monitors: Monitors) -> None:
        super().__init__(space, monitors)
        self.deep = any(len(leaf.path) > 1 for leaf in self.leaves)

    def stack_leaf(self, leaf: _spaces.Leaf, values: list[Any]) -> Any:
        try:
            return np.stack(values)
        except ValueError:
            if leaf.kind:
                raise
        return np.fromiter(values, dtype=object)  # such as Sequences of different lengths

    def batch(self, values: list[Any], envs: Sequence[int] | None) -> Any:
        if not self.deep:
            return super().batch(values, envs)
        for i, leaf in enumerate(self.leaves):
            if isinstance(leaf.space, spaces.Box) and isinstance(values[i], np.ndarray):
                values[i] = [np.asarray(row) for row in values[i]]  # even of shape ()
        each = [self.nest(list(row)) for row in zip(*values, strict=True)]
        keys = each[0] if isinstance(each[0], dict) else range(len(each[0]))
        anything = _spaces.Leaf(spaces.Space())
        stacked = {key: self.stack_leaf(anything, [obs[key] for obs in each]) for key in keys}
        return stacked if isinstance(each[0], dict) else tuple(stacked.values())

    @staticmethod
    def stack_outcomes(
        rewards: list[Any], dones: np.ndarray, infos: Sequence[dict], odd: dict[int, tuple]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For rewards and flags of unusual types, such as an array or the integer 1."""
        flags = list(dones)
        for env, (reward, terminated, truncated) in odd.items():
            rewards[env], flags[env] = reward, terminated or truncated
            infos[env]["TimeLimit.truncated"] = truncated and not terminated
        return _stack_alike("reward", rewards), _stack_alike("`terminated` or `truncated`", flags)


def _stack_alike(field: str, values: list[Any]) -> np.ndarray:
    """SB3 takes any shape that all envs agree on. If they do not, each must be one number."""
    with contextlib.suppress(ValueError):
        return np.stack(values)
    for env, value in enumerate(values):
        if np.asarray(value, dtype=object).size != 1:
            raise ValueError(f"the {field} of env {env} must be one number, and it is {_errors.describe_value(value)}")
    return np.stack([np.reshape(value, ()) for value in values])

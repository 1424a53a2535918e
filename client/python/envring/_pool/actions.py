"""Brings actions of any form into one that a pool takes, or refuses them before any env moves.

client/src/action_rules.h says which arrays go as they are, and checks their choices.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._client import ActionRules
from envring._shared.errors import NeedsWorkers, NotActions
from envring._shared.spaces import Leaf, leaves_of


def _refuse(env: int, leaf: Leaf, problem: str) -> ValueError:
    key = "".join(f"[{key!r}]" for key in leaf.path)
    return ValueError(f"the action{key} of env {env} {problem}, and its space is {leaf.space}")


def _numeric(env: int, leaf: Leaf, action: Any) -> np.ndarray:
    try:
        array = np.asarray(action)
    except ValueError:
        raise _refuse(env, leaf, "is ragged") from None
    if array.dtype.kind == "O" and all(isinstance(x, int | float | np.number) for x in array.flat):
        array = np.array(array.tolist())
    if array.dtype.kind not in "biuf":
        raise _refuse(env, leaf, f"is not numeric ({action!r:.60})")
    return array


class Actions:
    def __init__(self, space: spaces.Space, native: bool, observations: spaces.Space) -> None:
        self.space = space
        # A toy-text env looks its action up in a dict, where 1.0 finds 1.
        self._takes_whole_floats = isinstance(observations, spaces.Discrete)
        self.leaves = [leaf for leaf in leaves_of(space) if leaf.kind]
        self._rules = ActionRules(Leaf(space), native)
        self._widens = native and isinstance(space, spaces.Discrete)
        self._convert = Actions._for_native if native else Actions._for_python

    def prepare(self, actions: Any, envs: Sequence[int], split: Callable[[Any], Iterable]) -> np.ndarray | list[Any]:
        """An array with a row for each env, or a list with each env's action. `split` takes a batch apart."""
        if isinstance(actions, np.ndarray) and actions.ndim > 0:
            rows = np.ascontiguousarray(actions, np.int64 if self._widens and actions.dtype.kind in "iu" else None)
            if self._rules.accept(rows, envs):
                return rows
        try:
            each = list(split(actions))
        except (TypeError, LookupError) as error:
            raise NotActions(f"expected {len(envs)} actions of {self.space}, got {actions!r:.80}") from error
        if len(each) != len(envs):
            shape = f" (shape {actions.shape})" if isinstance(actions, np.ndarray) else ""
            raise ValueError(f"expected actions for {len(envs)} envs, got {len(each)}{shape}")
        return self._convert(self, each, envs)

    def _for_native(self, actions: list[Any], envs: Sequence[int]) -> list[Any]:
        """Converts each action to the type in which Gymnasium's env would compute with it."""
        (leaf,) = self.leaves
        discrete = isinstance(leaf.space, spaces.Discrete)
        converted = []
        for env, action in zip(envs, actions, strict=True):
            array = _numeric(env, leaf, action)
            if array.shape != leaf.shape:
                raise _refuse(env, leaf, f"has shape {array.shape} in place of {leaf.shape}")
            if discrete and self._takes_whole_floats and array.dtype.kind == "f":
                if not float(array).is_integer():
                    raise _refuse(env, leaf, f"is not a whole number ({array})")
                array = np.clip(array.astype(np.float64), -(2**53), 2**53).astype(np.int64)
            if discrete and array.dtype.kind == "f":
                raise _refuse(env, leaf, f"has dtype {array.dtype} in place of an integer one")
            if array.dtype.kind == "f" and array.itemsize not in (4, 8):
                raise NeedsWorkers(_refuse(env, leaf, f"has dtype {array.dtype} in place of float32 or float64"))
            real = np.float32 if array.dtype.kind == "f" and array.itemsize == 4 else np.float64
            converted.append(np.array(array, dtype=np.int64 if discrete else real, order="C"))
        if discrete:
            self._rules.accept(np.array(converted), envs)
        return converted

    def _for_python(self, actions: list[Any], envs: Sequence[int]) -> list[Any]:
        """A Python env gets its action untouched, so this refuses only what no env could mean."""
        for leaf in self.leaves:
            size = int(np.prod(leaf.shape))
            for env, action in zip(envs, actions, strict=True):
                try:
                    for key in leaf.path:
                        action = action[key]
                except (LookupError, TypeError):
                    raise _refuse(env, leaf, "is missing") from None
                if size == 1 and type(action) is int:
                    continue
                if not isinstance(action, np.ndarray | np.generic | list | tuple | float | int | str | None):
                    continue  # such as a tensor
                array = _numeric(env, leaf, action)
                if array.size != size:
                    raise _refuse(env, leaf, f"has shape {array.shape} in place of {leaf.shape}")
                whole = array.dtype.kind != "f" or isinstance(leaf.space, spaces.Box)
                if not whole and np.any(np.abs(array - np.round(array)) > 0):
                    raise _refuse(env, leaf, f"is not a whole number ({action!r:.60})")
        return actions

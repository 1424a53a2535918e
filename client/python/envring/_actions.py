"""Checks actions that are not already an array that fits the batch, before any env moves."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._errors import NotActions
from envring._spaces import Leaf, leaves_of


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
    def __init__(self, space: spaces.Space) -> None:
        self.space = space
        self.leaves = [leaf for leaf in leaves_of(space) if leaf.kind]

    def are_valid_rows(self, actions: Any, count: int) -> bool:
        """A quick test for the usual arrays, which any pool of this space takes."""
        space = self.space
        if type(actions) is not np.ndarray or actions.shape != (count, *(space.shape or ())) or not count:
            return False
        if isinstance(space, spaces.Discrete):
            return (
                actions.dtype.kind in "iu" and 0 <= actions.min() - space.start <= actions.max() - space.start < space.n
            )
        return isinstance(space, spaces.Box) and actions.dtype in (np.float32, np.float64)

    def each(self, actions: Any, envs: Sequence[int], split: Callable[[Any], Iterable], native: bool) -> list[Any]:
        """Each env's action, checked. `split` takes a batch apart."""
        try:
            each = list(split(actions))
        except (TypeError, LookupError) as error:
            raise NotActions(f"expected {len(envs)} actions of {self.space}, got {actions!r:.80}") from error
        if len(each) != len(envs):
            shape = f" (shape {actions.shape})" if isinstance(actions, np.ndarray) else ""
            raise ValueError(f"expected actions for {len(envs)} envs, got {len(each)}{shape}")
        if native:
            return self._for_native(each, envs)
        self._check_for_python(each, envs)
        return each

    def _for_native(self, actions: Sequence[Any], envs: Sequence[int]) -> list[np.ndarray]:
        """Converts each action to the type in which Gymnasium's env would compute with it."""
        (leaf,) = self.leaves
        discrete = isinstance(leaf.space, spaces.Discrete)
        converted = []
        for env, action in zip(envs, actions, strict=True):
            array = _numeric(env, leaf, action)
            if array.shape != leaf.shape:
                raise _refuse(env, leaf, f"has shape {array.shape} in place of {leaf.shape}")
            if discrete and array.dtype.kind == "f":
                raise _refuse(env, leaf, f"has dtype {array.dtype} in place of an integer one")
            if discrete and not leaf.space.contains(int(array)):
                raise _refuse(env, leaf, f"is {array}")
            if array.dtype.kind == "f" and array.itemsize not in (4, 8):
                raise _refuse(env, leaf, f'has dtype {array.dtype}, which needs backend="python"')
            real = np.float32 if array.dtype.kind == "f" and array.itemsize == 4 else np.float64
            converted.append(np.array(array, dtype=np.int64 if discrete else real, order="C"))
        return converted

    def _check_for_python(self, actions: Sequence[Any], envs: Sequence[int]) -> None:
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

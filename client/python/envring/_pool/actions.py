"""Brings actions of any form into one that a pool takes. A wrong number of them is refused before any env moves.

A Python env gets its action untouched, whatever its space says. client/src/session/action_rules.h says which arrays go
as rows.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._client import ActionRules
from envring._shared.errors import NotActions, describe_value
from envring._shared.spaces import Leaf

# Up to here, the squares and sums of 32-bit integers are the same as those of their float64 copies.
_EXACT = 2**12


class Actions:
    def __init__(self, space: spaces.Space, native: bool) -> None:
        self.space, self._native = space, native
        self._rules = ActionRules(Leaf(space), native)
        self._choices = range(space.n) if native and isinstance(space, spaces.Discrete) else None

    def prepare(
        self, actions: Any, envs: Sequence[int], split: Callable[[Any], Iterable], resetting: Callable[[], list[int]]
    ) -> np.ndarray | list[Any]:
        """An array with a row for each env, or a list with each env's action.

        `split` takes a batch apart, and `resetting` gives the envs that will ignore their actions. Raises ValueError
        for an action that a native env cannot take.
        """
        if type(actions) is np.ndarray and actions.ndim > 0:
            rows = np.ascontiguousarray(actions, np.int64 if self._choices and actions.dtype.kind in "iu" else None)
            if self._rules.accept(rows, len(envs)):
                return rows
        try:
            each = list(split(actions))
        except (TypeError, LookupError) as error:
            raise NotActions(f"expected {len(envs)} actions of {self.space}, got {actions!r:.80}") from error
        if len(each) != len(envs):
            shape = f" (shape {actions.shape})" if isinstance(actions, np.ndarray) else ""
            raise ValueError(f"expected actions for {len(envs)} envs, got {len(each)}{shape}")
        if not self._native:
            return each
        converted = list(map(self._for_native, each))
        odd = [row for row, action in enumerate(converted) if action is None]
        ignored = set(resetting()) if odd else set()
        for row in odd:
            if envs[row] not in ignored:
                text = describe_value(each[row])
                raise ValueError(f"the action of env {envs[row]} is {text}, and its space is {self.space}")
            converted[row] = np.zeros(self.space.shape or (), np.int64 if self._choices else np.float32)
        return converted

    def _for_native(self, action: Any) -> np.ndarray | None:
        """The action in the type that Gymnasium's env would compute with, or None if the native env might differ."""
        if type(action) not in (np.ndarray, list, tuple, bool, int, float) and not isinstance(action, np.generic):
            return None
        try:
            array = np.asarray(action)
        except ValueError:
            return None
        kind, size = array.dtype.kind, array.itemsize
        if array.shape != self.space.shape or kind not in "biuf":
            return None
        if self._choices:
            is_choice = kind != "f" and array.item() in self._choices
            return np.array(array, np.int64) if is_choice else None
        if kind == "f":
            return np.array(array, np.float32 if size == 4 else np.float64, order="C") if size in (4, 8) else None
        is_exact = kind == "i" and size >= 4 and np.all((array > -_EXACT) & (array < _EXACT))
        return np.array(array, np.float64, order="C") if is_exact else None

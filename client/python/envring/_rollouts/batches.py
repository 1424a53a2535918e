"""Batches of any space, as columns in dicts and tuples. A column has a row for each env."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces


def mapped(function: Callable[..., Any], space: Any, batch: Any, *others: Any) -> Any:
    """Calls function(a part's space, its column, its columns in the others) for each part, and nests what that gives.

    With no space, every dict and tuple is taken apart.
    """

    def part(key: Any) -> Any:
        return mapped(function, None if space is None else space[key], batch[key], *(one[key] for one in others))

    if type(batch) is not np.ndarray and (space is None or isinstance(space, spaces.Dict | spaces.Tuple)):
        if isinstance(batch, dict):
            return {key: part(key) for key in batch}
        if isinstance(batch, tuple):
            return tuple(map(part, range(len(batch))))
    return function(space, batch, *others)


def as_numpy(_: Any, column: Any) -> Any:
    """Copies a column of PyTorch or JAX to NumPy. A list or a tuple stays as it is."""
    if isinstance(column, np.ndarray | list | tuple):
        return column
    return np.asarray(column.detach().cpu() if hasattr(column, "detach") else column)


def copied(_: Any, column: Any) -> Any:
    """The copy keeps the order of its axes in memory, on which a convolution's rounding depends."""
    return column.copy("K") if isinstance(column, np.ndarray) else column


def with_rows(column: Any, envs: Any, rows: Any) -> Any:
    if not isinstance(column, np.ndarray):  # such as texts
        given = dict(zip(envs, rows, strict=True))
        return tuple(given.get(env, old) for env, old in enumerate(column))
    if rows.dtype != column.dtype:
        column = column.astype(np.promote_types(column.dtype, rows.dtype), copy=False)
    column[envs] = rows
    return column


class _Column:
    values: np.ndarray | None = None


class Table:
    """Batches by step and env. Each part has the dtype that stacking would give it."""

    def __init__(self, name: str, space: Any, steps: int, num_envs: int) -> None:
        self._name, self._space, self._shape = name, space, (steps, num_envs)
        self._columns: Any = None

    def put(self, batch: Any, steps: Any, envs: Any = None) -> None:
        """Stores a whole batch at one step, or the rows of `envs` at their steps."""
        if type(batch) is np.ndarray and type(self._columns) is _Column:
            return self._store(self._space, batch, self._columns, steps, envs)
        if self._columns is None:
            self._columns = mapped(lambda *_: _Column(), self._space, batch)
        try:
            mapped(lambda space, own, new: self._store(space, new, own, steps, envs), self._space, self._columns, batch)
        except (LookupError, TypeError) as error:
            raise ValueError(f"the {self._name} do not have the same parts at every step") from error

    def _store(self, space: Any, rows: Any, column: _Column, steps: Any, envs: Any) -> None:
        if type(rows) is not np.ndarray:
            has_shape = space is None or space.shape is not None
            rows = np.asarray(as_numpy(space, rows)) if has_shape else np.fromiter(rows, object)
        values = column.values
        if values is None or values.shape[1:] != rows.shape or values.dtype != rows.dtype:
            if rows.shape[:1] != self._shape[1:]:
                raise ValueError(f"the {self._name} need a row for each of {self._shape[1]} envs, got {rows.shape}")
            if values is not None and values.shape[1:] != rows.shape:
                # The step that resets all envs gives plain zeros, even if their rewards are arrays.
                if self._name != "rewards" or (values.any() and rows.any()):
                    raise ValueError(
                        f"the {self._name} have changed their shape from {values.shape[1:]} to {rows.shape}"
                    )
                if rows.ndim < values.ndim:
                    return
                values = None
            values = np.zeros((self._shape[0], *rows.shape), rows.dtype) if values is None else values
            column.values = values = values.astype(np.promote_types(values.dtype, rows.dtype), copy=False)
        if envs is None:
            values[steps] = rows
        else:
            values[steps, envs] = rows[envs]

    def arrays(self) -> Any:
        return None if self._columns is None else mapped(lambda _, column: column.values, self._space, self._columns)

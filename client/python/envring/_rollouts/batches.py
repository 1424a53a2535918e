"""Batches of any space, as columns in dicts and tuples. A column has a row for each env."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces


def _keys_of(space: Any, batch: Any) -> Any:
    """None for a column."""
    if isinstance(batch, dict | tuple) and (space is None or isinstance(space, spaces.Dict | spaces.Tuple)):
        return batch.keys() if isinstance(batch, dict) else range(len(batch))
    return None


def mapped(function: Callable[..., Any], space: Any, batch: Any, *others: Any) -> Any:
    """Calls function(a part's space, its column, its columns in the others) for each part, and nests what that gives.

    With no space, every dict and tuple is taken apart.
    """

    def part(key: Any) -> Any:
        return mapped(function, None if space is None else space[key], batch[key], *(one[key] for one in others))

    if (keys := _keys_of(space, batch)) is None:
        return function(space, batch, *others)
    return {key: part(key) for key in keys} if isinstance(batch, dict) else tuple(map(part, keys))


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
    """One part of a Table. It has the dtype that stacking would give it."""

    def __init__(self, name: str, space: Any, shape: tuple[int, int]) -> None:
        self._name, self._has_shape, self._shape = name, space is None or space.shape is not None, shape
        self.values: Any = None

    def put(self, rows: Any, steps: Any, envs: Any) -> None:
        if type(rows) is not np.ndarray:
            try:
                rows = np.asarray(as_numpy(None, rows)) if self._has_shape else np.fromiter(rows, object)
            except (TypeError, ValueError) as error:
                raise ValueError(f"the {self._name} cannot become a NumPy array: {error}") from error
        if self.values is None or self.values.shape[1:] != rows.shape:
            if not self._take_shape(rows):
                return
        elif self.values.dtype != rows.dtype:
            self.values = self.values.astype(np.promote_types(self.values.dtype, rows.dtype), copy=False)
        if envs is None:
            self.values[steps] = rows
        else:
            self.values[steps, envs] = rows[envs]

    def _take_shape(self, rows: np.ndarray) -> bool:
        """Returns whether the rows are to be stored."""
        old = self.values
        if rows.shape[:1] != self._shape[1:]:
            raise ValueError(f"the {self._name} need a row for each of {self._shape[1]} envs, got {rows.shape}")
        if old is not None:
            # The step that resets all envs gives plain zeros, even if their rewards are arrays.
            if self._name != "rewards" or (old.any() and rows.any()):
                raise ValueError(f"the {self._name} have changed their shape from {old.shape[1:]} to {rows.shape}")
            if rows.ndim < old.ndim:
                return False
        self.values = np.zeros((self._shape[0], *rows.shape), rows.dtype)
        return True


def _parts_of(space: Any, batch: Any, path: str = "") -> dict[str, tuple[Any, Any]]:
    """The space and the column of each part, by a path such as "['a'][0]"."""
    if (keys := _keys_of(space, batch)) is None:
        return {path: (space, batch)}
    each = (_parts_of(None if space is None else space[key], batch[key], f"{path}[{key!r}]") for key in keys)
    return {name: part for parts in each for name, part in parts.items()}


class Table:
    """Batches by step and env. A batch of None has no parts."""

    def __init__(self, name: str, space: Any, steps: int, num_envs: int) -> None:
        self._name, self._space, self._shape = name, space, (steps, num_envs)
        self._columns: dict[str, _Column] | None = None
        self._form: Any = None  # a batch with each part's column in its place

    def put(self, batch: Any, steps: Any, envs: Any = None) -> None:
        """Stores a whole batch at one step, or the rows of `envs` at their steps."""
        if type(batch) is np.ndarray and type(self._form) is _Column:
            return self._form.put(batch, steps, envs)
        parts = {} if batch is None else _parts_of(self._space, batch)
        if self._columns is None:
            self._columns = {path: _Column(self._name + path, space, self._shape) for path, (space, _) in parts.items()}
            columns = iter(self._columns.values())
            self._form = None if batch is None else mapped(lambda *_: next(columns), self._space, batch)
        if parts.keys() != self._columns.keys():
            odd = min(parts.keys() ^ self._columns.keys())
            raise ValueError(f"the {self._name}{odd} are there at some steps, and not at others")
        for path, (_, rows) in parts.items():
            self._columns[path].put(rows, steps, envs)

    def arrays(self) -> Any:
        return None if self._form is None else mapped(lambda _, column: column.values, self._space, self._form)

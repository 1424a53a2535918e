"""The methods of both faces that read and change the state of native envs."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from envring._pool import Pool

# A plug-in's arrays are flat, and MuJoCo's users know these with three columns.
_THREE_COLUMNS = ("body_inertia", "geom_friction")


class NativeState:
    _pool: Pool

    def _settle(self, method: str) -> None:
        """Raises if a call is pending, and drops a step that was interrupted."""
        raise NotImplementedError

    def snapshot(self) -> bytes:
        """The whole state of every env. See docs/snapshots.md."""
        self._settle("snapshot")
        return self._pool.handle.snapshot()

    def restore(self, snapshot: bytes) -> Any:
        """Continues from a snapshot, in place of a reset, and returns its observations.

        If it raises ValueError, the pool is unchanged.
        """
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise TypeError(f"restore() takes the bytes that snapshot() gave, not {type(snapshot).__name__}")
        self._settle("restore")
        observations = self._pool.handle.restore(bytes(snapshot))
        self._pool.seeds.forget()
        return observations

    def get_parameters(self, env_ids: Iterable[int] | int | None = None) -> dict[str, np.ndarray]:
        """The masses, frictions and so on of each env's present episode, with a row an env."""
        self._settle("get_parameters")
        each = self._pool.handle.get_parameters(self._chosen(env_ids))
        stacked = {name: np.array([own[name] for own in each]) for name in (each[0] if each else ())}
        return {name: v.reshape(len(v), -1, 3) if name in _THREE_COLUMNS else v for name, v in stacked.items()}

    def set_parameters(self, env_ids: Iterable[int] | int | None = None, **values: Any) -> None:
        """Changes some of those from each env's next reset on. A value has a row an env, or is one row for all."""
        envs = self._chosen(env_ids)
        known = self.get_parameters(envs[:1])
        each: list[dict[str, Any]] = [{} for _ in envs]
        for name, value in values.items() if envs else ():
            if name not in known:
                raise ValueError(f"these envs have no parameter {name!r}. They have: {', '.join(known) or 'none'}")
            array, row = np.asarray(value, np.float64), known[name].shape[1:]
            if array.shape not in (row, (len(envs), *row)):
                raise ValueError(f"`{name}` must have shape {row} or {(len(envs), *row)}, got {array.shape}")
            for own, numbers in zip(each, np.broadcast_to(array, (len(envs), *row)), strict=True):
                own[name] = np.ravel(numbers)
        self._pool.handle.set_parameters(envs, each)

    def _chosen(self, env_ids: Any) -> list[int]:
        chosen: Any = self._pool.all if env_ids is None else [env_ids] if np.isscalar(env_ids) else env_ids
        envs = [operator.index(env) for env in chosen]
        if not all(env in self._pool.all for env in envs):
            raise ValueError(f"`env_ids` must be from 0 to {self._pool.num_envs - 1}, got {envs}")
        return envs

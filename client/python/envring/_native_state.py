"""The methods of both faces that read and change the state of native envs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from envring._options import chosen_envs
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
        each = self._pool.handle.get_parameters(chosen_envs(env_ids, self._pool.num_envs))
        stacked = {name: np.array([own[name] for own in each]) for name in (each[0] if each else ())}
        if all(name in stacked and stacked[name][0].size % 3 == 0 for name in _THREE_COLUMNS):
            stacked.update({name: stacked[name].reshape(len(each), -1, 3) for name in _THREE_COLUMNS})
        return stacked

    def set_parameters(self, env_ids: Iterable[int] | int | None = None, **values: Any) -> None:
        """Changes some of those from each env's next reset on. A value has a row an env, or is one row for all."""
        envs = chosen_envs(env_ids, self._pool.num_envs)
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
        self._pool.handle.set_parameters(envs, each, False)

"""Snapshots of envs that are in the trainer's process, in the same form as a pool's."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from envring import _client
from envring._envs import states
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.stacks import Saver
from envring._shared import errors
from envring._shared.spaces import Leaf, leaves_of, nest


@dataclasses.dataclass
class Last:
    """An env's latest result."""

    observation: Any = None
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    awaits_reset: bool = False


def _rows_of(last: Last, leaves: list[Leaf]) -> dict[str, Any]:
    """An env's latest result, under the keys of server/worker/saved_rows.h."""
    rows, odd = [], []
    for index, leaf in enumerate(leaves):
        value = last.observation
        for key in leaf.path if value is not None else ():
            value = value[key]
        array = np.asarray(value) if leaf.kind and isinstance(value, np.ndarray | np.generic | int | float) else None
        fits = array is not None and (array.dtype, array.shape) == (leaf.dtype, leaf.shape)
        rows.append(np.array(value, leaf.dtype) if fits else np.zeros(leaf.shape if leaf.kind else 0, leaf.dtype))
        odd += [] if fits else [(index, value)]
    return {
        "steps": np.zeros(2, np.uint32),
        "return": np.array([0, 0, last.reward], np.float64),
        "flags": np.array([last.terminated, last.truncated, last.awaits_reset], np.uint8),
        "observation": b"".join(row.tobytes() for row in rows),
        **({"leaves": odd} if odd else {}),
    }


def _leaves_in(saved: dict[str, Any], leaves: list[Leaf]) -> Iterator[Any]:
    odd, rows = dict(saved.get("leaves", ())), memoryview(saved["observation"])
    for index, leaf in enumerate(leaves):
        size = int(np.prod(leaf.shape)) * np.dtype(leaf.dtype).itemsize if leaf.kind else 0
        row, rows = rows[:size], rows[size:]
        yield odd[index] if index in odd or not size else np.frombuffer(row, leaf.dtype).reshape(leaf.shape).copy()[()]
    if rows:
        raise ValueError


def _last_in(saved: dict[str, Any], space: gym.Space) -> Last:
    try:
        observation = nest(space, iter(list(_leaves_in(saved, leaves_of(space)))))
        return Last(observation, float(saved["return"][2]), *map(bool, saved["flags"]))
    except (LookupError, TypeError, ValueError):
        raise ValueError("the snapshot's observations do not fit these envs'") from None


class SerialState:
    """Saves and loads a serial class's envs. `holder` is that class's object, whose `envs` the user may change."""

    def __init__(self) -> None:
        self._savers: dict[int, Saver] = {}

    def meet(self, holder: Any) -> list[Saver]:
        """Returns a Saver for each env. Call it before a new env's first reset."""
        for index, env in enumerate(holder.envs):
            if index not in self._savers or not self._savers[index].is_of(env):
                self._savers[index] = Saver(env, holder, self._savers.get(index))
        return [self._savers[index] for index in range(len(holder.envs))]

    def save(self, holder: Any, space: gym.Space, lasts: list[Last], only_to_undo: bool = False) -> dict[str, Any]:
        envs, leaves = [], leaves_of(space)
        for index, (saver, last) in enumerate(zip(self.meet(holder), lasts, strict=True)):
            try:
                envs.append({**saver.save(_rows_of(last, leaves), only_to_undo), "pending": {}})
            except Unsaveable as error:
                raise errors.Error(f"env {index}: {error.explained()}") from None
        return {"id": os.path.basename(states.name_of(holder.envs[0])), "envs": envs}

    def load(self, holder: Any, space: gym.Space, same_step: bool, content: dict[str, Any]) -> list[Last]:
        if any(saved["pending"] or "lost" in saved for saved in content["envs"]):
            raise ValueError(
                "the snapshot has pending parameters or a lost episode, which only a pool of workers takes"
            )
        warnings: set[str] = set()
        lasts: list[Last] = []

        def load(some: dict[str, Any]) -> None:
            lasts[:] = (_last_in(saved, space) for saved in some["envs"])
            for index, (saver, saved) in enumerate(zip(self.meet(holder), some["envs"], strict=True)):
                try:
                    warnings.update(saver.load(saved))
                except ValueError as error:
                    raise ValueError(f"the snapshot does not fit env {index}: {error}") from None

        blanks = [Last()] * len(holder.envs)
        doubts = _client.restore_into(lambda: self.save(holder, space, blanks, True), load, same_step, content)
        for text in (*warnings, *doubts):
            errors.warn(text)
        return lasts

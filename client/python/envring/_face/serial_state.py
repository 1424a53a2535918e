"""Snapshots of envs that are in the trainer's process, in the same form as a pool's."""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from envring import _client
from envring._envs.host import Host
from envring._envs.saving import named_state
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.format import Content, SavedEnv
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


def _rows_of(last: Last, leaves: list[Leaf]) -> SavedEnv:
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
    saved: SavedEnv = {
        "steps": np.zeros(2, np.uint32),
        "return": np.array([0, 0, last.reward], np.float64),
        "flags": np.array([last.terminated, last.truncated, last.awaits_reset], np.uint8),
        "observation": b"".join(row.tobytes() for row in rows),
    }
    if odd:
        saved["leaves"] = odd
    return saved


def _leaves_in(saved: SavedEnv, leaves: list[Leaf]) -> Iterator[Any]:
    odd, rows = dict(saved.get("leaves", ())), memoryview(saved["observation"])
    for index, leaf in enumerate(leaves):
        size = int(np.prod(leaf.shape)) * np.dtype(leaf.dtype).itemsize if leaf.kind else 0
        row, rows = rows[:size], rows[size:]
        yield odd[index] if index in odd or not size else np.frombuffer(row, leaf.dtype).reshape(leaf.shape).copy()[()]
    if rows:
        raise ValueError


def _last_in(saved: SavedEnv, space: gym.Space) -> Last:
    try:
        observation = nest(space, iter(list(_leaves_in(saved, leaves_of(space)))))
        return Last(observation, float(saved["return"][2]), *map(bool, saved["flags"]))
    except (LookupError, TypeError, ValueError):
        raise ValueError("the snapshot's observations do not fit these envs'") from None


def save(host: Host, space: gym.Space, lasts: list[Last], only_to_undo: bool = False) -> Content:
    envs, leaves = [], leaves_of(space)
    for index, last in enumerate(lasts):
        try:
            envs.append(host.save(index, _rows_of(last, leaves), only_to_undo))
        except Unsaveable as error:
            raise errors.Error(f"env {index}: {error.explained()}") from None
    return {"id": os.path.basename(named_state.name_of(host.envs[0])), "envs": envs}


def load(host: Host, num_envs: int, space: gym.Space, same_step: bool, content: Content) -> list[Last]:
    if any("lost" in saved for saved in content["envs"]):
        raise ValueError(
            "the snapshot has an episode that was lost with its worker, which only a pool of workers takes"
        )
    warnings: set[str] = set()
    lasts: list[Last] = []
    pickles: list[bytes] = []  # these may be large, so C++ gets only their numbers

    def set_aside(some: Any) -> Content:
        for saved in (saved for saved in some["envs"] if "pickle" in saved):
            pickles.append(saved["pickle"])
            saved["pickle"] = len(pickles) - 1
        return some

    def load_all(some: Any) -> None:
        lasts[:] = (_last_in(saved, space) for saved in some["envs"])
        for index, saved in enumerate(some["envs"]):
            if "pickle" in saved:
                saved["pickle"] = pickles[saved["pickle"]]
            try:
                warnings.update(host.load(index, saved))
            except (ValueError, errors.Error) as error:
                raise ValueError(f"the snapshot does not fit env {index}: {error}") from None

    def save_to_undo() -> Content:
        return set_aside(save(host, space, [Last()] * num_envs, True))

    doubts = _client.restore_into(save_to_undo, load_all, same_step, set_aside(content))
    for text in (*warnings, *doubts):
        errors.warn(text)
    return lasts

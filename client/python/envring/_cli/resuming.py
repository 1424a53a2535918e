"""envring doctor --resume: builds an env in two processes, restores one from the other, and compares what follows."""

import collections
import multiprocessing
import os
import sys
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

import envring
from envring._bench import contenders
from envring._envs import calls
from envring._envs.families import registry
from envring._envs.saving import making, object_kinds
from envring._envs.saving.layers import SCRATCH, is_scenery
from envring._envs.stack.layers import layers
from envring._envs.stack.recognition import CLOCKS

_STEPS_BEFORE, _LONGEST_EPISODE, _STEPS_AFTER, _MOST_OBJECTS = 7, 1000, 20, 5000
_RESULTS = ("the observation", "the reward", "`terminated`", "`truncated`", "the info")
# A value for each attribute or result, by its path. It is the same in two processes if the attribute is.
Picture = dict[str, Any]


def picture_of(roots: dict[str, Any]) -> Picture:
    found, seen, queue = Picture(), dict[int, Any](), collections.deque(roots.items())
    while queue and len(seen) < _MOST_OBJECTS:
        path, value = queue.popleft()
        if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            found[path] = value.shape, zlib.crc32(value.tobytes())
        elif isinstance(value, int | float | str | bytes | None):
            found[path] = repr(value)
        elif id(value) not in seen:
            seen[id(value)] = value
            queue += ((path + step, part) for step, part in _parts_of(value))
    return found


def _parts_of(value: Any) -> list[tuple[str, Any]]:
    name = object_kinds.kind_of(value)
    if name in registry.KINDS:
        return [(f".{field}", array) for field, array in registry.KINDS[name].arrays(value)]
    if name == "stream":
        return [("", repr(object_kinds.KINDS[name].save(value, None)))]
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items() if type(key) in (str, int) and key not in CLOCKS]
    if isinstance(value, list | tuple | set | collections.deque):
        return [(f"[{place}]", item) for place, item in enumerate(value)]
    own = object_kinds.Instance().attributes(value) if name in ("instance", "self-saving") else {}
    left = (*SCRATCH, *CLOCKS, "env", "_np_random_seed")
    return [(f".{key}", item) for key, item in own.items() if key not in left and not is_scenery(value, key)]


class _Side:
    """The env of one of the two processes."""

    envs: envring.SyncVectorEnv

    @classmethod
    def build(cls, name: str) -> None:
        sys.path.append(os.getcwd())
        warnings.simplefilter("ignore")
        cls.envs = envring.SyncVectorEnv([make := contenders.maker(name)], autoreset_mode="Disabled")
        cls.envs._ask_savers([calls.SaveFor(making.Function(make).purpose(frozenset()))])
        cls.envs.reset()

    @classmethod
    def save(cls) -> bytes:
        for step in range(_STEPS_BEFORE):
            if cls.step(step)[1]:
                cls.reset()
        return cls.envs.snapshot()

    @classmethod
    def load(cls, snapshot: bytes) -> None:
        cls.envs.restore(snapshot, allow_pickle=True)

    @classmethod
    def step(cls, number: int) -> tuple[Picture, bool]:
        """The results, and whether the episode has ended."""
        cls.envs.action_space.seed(number)
        results: Any = cls.envs.step(cls.envs.action_space.sample())
        return picture_of(dict(zip(_RESULTS, results, strict=True))), bool(results[2][0] or results[3][0])

    @classmethod
    def reset(cls) -> tuple[Picture, bool]:
        return picture_of(dict(zip(("the observation", "the info"), cls.envs.reset(), strict=True))), False

    @classmethod
    def attributes(cls) -> Picture:
        return picture_of({type(layer).__name__: layer for layer in list(layers(cls.envs.envs[0]))[::-1]})


def first_difference(one: Picture, other: Picture) -> str | None:
    return next((path for path in one | other if one.get(path) != other.get(path)), None)


def trial(name: str) -> tuple[bool, str]:
    """Whether the restored env went on as the first did, and a sentence on that."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as first, ProcessPoolExecutor(1, context) as second:

        def both(function: Any, *arguments: Any) -> list[Any]:
            return [future.result() for future in [side.submit(function, *arguments) for side in (first, second)]]

        try:
            both(_Side.build, name)
        except Exception as error:
            raise ValueError(f"{name} could not be built and reset:{error.__cause__ or error}") from None
        second.submit(_Side.load, first.submit(_Side.save).result()).result()
        attribute = first_difference(*both(_Side.attributes))
        step, ended_at, has_ended = 0, None, False
        while ended_at is None or step < ended_at + _STEPS_AFTER:
            step += 1
            resets = has_ended or (ended_at is None and step > _LONGEST_EPISODE)
            ended_at = ended_at or (step if resets else None)
            (ours, has_ended), (theirs, _) = both(_Side.reset) if resets else both(_Side.step, _STEPS_BEFORE + step)
            if result := first_difference(ours, theirs):
                attribute = attribute or first_difference(*both(_Side.attributes))
                cause = f"The first attribute that differs is {attribute}" if attribute else "No attribute differs"
                return False, f"{result} differs {'in the reset ' * resets}at step {step} after the restore. {cause}"
    return True, f"it goes on alike in another process, for {step} steps and over an episode's end"

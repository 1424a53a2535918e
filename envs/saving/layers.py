"""Which of a layer's attributes belong to its process, and so stay as they are when it is restored."""

import functools
from typing import Any

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.families.family import STREAM, Family
from envring._envs.wrappers import known as wrappers

# Caches, records of how the layer was made, and a clock.
SCRATCH = frozenset({
    "_cached_spec", "_ezpickle_args", "_ezpickle_kwargs", "_previous_data", "_saved_kwargs", "close_called",
    "episode_start_time", "spec",
})  # fmt: skip


def is_known(layer: Any) -> bool:
    return issubclass(type(layer), gym.Env) and bool(wrappers.known(layer) or registry.family_of(layer))


def state_names(layer: Any) -> set[str]:
    """The attributes that a known layer changes as it runs. Empty for any other object."""
    if known := wrappers.known(layer):
        return {*known.counters, *(path.partition(".")[0] for path in known.state)}
    family = registry.family_of(layer)
    return {*STREAM, *family.state_names(layer), *family.overwritten_by_resets(layer)} if family else set()


@functools.lru_cache(256)
def _families_above(cls: type) -> list[Family]:
    homes = [str(base.__module__) for base in cls.__mro__]
    return [family for family in registry.FAMILIES if any(home.startswith(family.modules) for home in homes)]


def is_scenery(layer: Any, name: Any) -> bool:
    """Whether an env of a family, or of a subclass, keeps this attribute only for drawing."""
    return any(family.is_scenery(layer, str(name)) for family in _families_above(layer.__class__))

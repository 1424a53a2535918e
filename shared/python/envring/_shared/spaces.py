"""A space as a flat list of leaves, each of which has one array in the batch or none."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from envring._core import SpaceKind
from gymnasium import spaces

_KINDS = {kind: getattr(spaces, kind.name) for kind in SpaceKind if kind != SpaceKind.Other}


@dataclasses.dataclass
class Leaf:
    space: spaces.Space
    path: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        self.kind = next((kind for kind, cls in _KINDS.items() if isinstance(self.space, cls)), SpaceKind.Other)
        self.dtype = self.space.dtype if self.kind else None
        self.shape = tuple(map(int, self.space.shape or ())) if self.kind else ()
        self.name = "/".join(map(str, self.path))

    @property
    def low(self) -> list[float]:
        space: Any = self.space
        return _bounds(space.low if isinstance(space, spaces.Box) else getattr(space, "start", 0))

    @property
    def high(self) -> list[float]:
        space = self.space
        if isinstance(space, spaces.Box):
            return _bounds(space.high)
        if isinstance(space, spaces.Discrete):
            return _bounds(int(space.start) + int(space.n) - 1)
        return _bounds(space.start + space.nvec - 1 if isinstance(space, spaces.MultiDiscrete) else 1)


def _bounds(values: Any) -> list[float]:
    flat = np.ravel(values)
    return (flat[:1] if np.all(flat == flat[:1]) else flat).astype(float).tolist()


def _children(space: spaces.Space) -> dict[Any, spaces.Space] | None:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaves_of(space: spaces.Space, path: tuple[Any, ...] = ()) -> list[Leaf]:
    children = _children(space)
    if children is None:
        return [Leaf(space, path)]
    return [leaf for key, child in children.items() for leaf in leaves_of(child, (*path, key))]


def nest(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Puts one value for each leaf back into the space's dicts and tuples."""
    if isinstance(space, spaces.Dict):
        return {key: nest(child, values) for key, child in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nest(child, values) for child in space.spaces)
    return next(values)


def space_from(facts: dict[str, Any]) -> spaces.Space:
    """The space of a native env's leaf."""
    if facts["discrete"]:
        return spaces.Discrete(int(facts["high"][0]) + 1)
    dtype, shape = facts["dtype"], tuple(facts["shape"])
    if dtype.kind == "f":
        widest: tuple[float, float] = (-np.inf, np.inf)
    else:
        widest = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = (
        np.array(given, dtype).reshape(shape) if given else np.full(shape, fallback, dtype)
        for given, fallback in zip((facts["low"], facts["high"]), widest, strict=True)
    )
    return spaces.Box(low, high, dtype=dtype.type)

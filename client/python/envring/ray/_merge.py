"""Joins the nodes' batches into what one pool would have returned."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envring._results import Hooks, row_of


def observations(space: spaces.Space, parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    if isinstance(space, spaces.Dict):
        return {key: observations(space[key], [part[key] for part in parts]) for key in parts[0]}
    if isinstance(space, spaces.Tuple):
        return tuple(observations(inner, [part[i] for part in parts]) for i, inner in enumerate(space))
    return tuple(itertools.chain(*parts))


def infos(parts: Sequence[dict[Any, Any]], sizes: Sequence[int]) -> dict[Any, Any]:
    """Gymnasium's columns and masks."""
    try:
        return _alike(parts, sizes)
    except (TypeError, ValueError):
        merged: dict[Any, Any] = {}
        rows = (row_of(part, row) for part, size in zip(parts, sizes, strict=True) for row in range(size))
        for row, info in enumerate(rows):
            Hooks.add_info(merged, info, row, sum(sizes))
        return merged


def _alike(parts: Sequence[dict[Any, Any]], sizes: Sequence[int]) -> dict[Any, Any]:
    """Raises if the nodes that have a key disagree on its type or shape."""
    merged: dict[Any, Any] = {}
    for key in dict.fromkeys(itertools.chain(*parts)):
        first = next(part[key] for part in parts if key in part)
        if any(type(part.get(key, first)) is not type(first) for part in parts):
            raise TypeError(key)
        if isinstance(first, dict):
            merged[key] = _alike([part.get(key, {}) for part in parts], sizes)
            continue
        blank = None if first.dtype == object else 0
        columns = [
            part[key] if key in part else np.full((size, *first.shape[1:]), blank, first.dtype)
            for part, size in zip(parts, sizes, strict=True)
        ]
        merged[key] = np.concatenate(columns, casting="no")
    return merged


def gymnasium_steps(space: spaces.Space, steps: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    seen, rewards, terminated, truncated, columns = zip(*steps, strict=True)
    arrays = map(np.concatenate, (rewards, terminated, truncated))
    return observations(space, seen), *arrays, infos(columns, [len(part) for part in rewards])


def stats(each: Sequence[dict[str, Any]], firsts: Sequence[int], nodes: Sequence[str]) -> dict[str, Any]:
    """Times are those of the node whose envs take longest, since a lockstep waits for it."""
    shares = list(zip(each, firsts, nodes, strict=True))
    slowest, first, _ = max(shares, key=lambda share: share[0]["env_seconds"] or 0)
    merged = {
        **slowest,
        **{key: sum(own[key] or 0 for own in each) for key in ("steps", "steps_per_second", "num_envs")},
    }
    merged["slowest_env"] = None if slowest["slowest_env"] is None else first + slowest["slowest_env"]
    merged["workers"] = [
        {**worker, "envs": [first + env for env in worker["envs"]], "node": node}
        for own, first, node in shares
        for worker in own["workers"]
    ]
    return merged

"""Joins what the nodes return into what one pool would have."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from envring._pool.protocol import Results


def _leaf(parts: Sequence[Any]) -> Any:
    return list(itertools.chain(*parts)) if any(type(part) is list for part in parts) else np.concatenate(parts)


def results(parts: Sequence[Results], envs: np.ndarray | None) -> Results:
    firsts = [0, *itertools.accumulate(len(part.rewards) for part in parts)]

    def rows(field: str) -> np.ndarray:
        return np.concatenate([getattr(part, field) for part in parts])

    def by_row(field: str) -> dict[int, Any]:
        placed = zip(firsts, parts, strict=False)
        return {first + row: value for first, part in placed for row, value in getattr(part, field).items()}

    each_dtype = (part.reward_dtypes.get(row, part.reward_dtype) for part in parts for row in range(len(part.rewards)))
    return Results(
        envs,
        tuple(map(_leaf, zip(*(part.leaves for part in parts), strict=True))),
        rows("rewards"),
        np.result_type(*(part.reward_dtype for part in parts)),
        rows("terminated"),
        rows("truncated"),
        by_row("infos"),
        by_row("resets"),
        by_row("outcomes"),
        dict(enumerate(dtypes)) if envs is not None and len(set(dtypes := list(each_dtype))) > 1 else {},
    )


def stats(each: Sequence[dict[str, Any]], firsts: Sequence[int], nodes: Sequence[str]) -> dict[str, Any]:
    """Merges the nodes' statistics. Times are those of the slowest node, since a lockstep waits for it."""
    shares = list(zip(each, firsts, nodes, strict=True))
    slowest, first, _ = max(shares, key=lambda share: share[0]["env_seconds"] or 0)
    merged = {
        **slowest,
        **{key: sum(own[key] or 0 for own in each) for key in ("steps", "steps_per_second", "num_envs", "episodes")},
    }
    merged["slowest_env"] = None if slowest["slowest_env"] is None else first + slowest["slowest_env"]
    for key in ("episode_return", "episode_length") if merged["episodes"] else ():
        merged[key] = sum((own[key] or 0) * own["episodes"] for own in each) / merged["episodes"]
    merged["workers"] = [
        {**worker, "envs": [first + env for env in worker["envs"]], "node": node}
        for own, first, node in shares
        for worker in own["workers"]
    ]
    return merged

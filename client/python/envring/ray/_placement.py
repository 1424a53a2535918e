"""Which nodes get which envs."""

import itertools
from collections.abc import Sequence

import ray

from envring._shared.errors import WorkerDied


def live_nodes() -> dict[str, float]:
    """The number of CPUs of each live node, in a stable order."""
    if not ray.is_initialized():
        ray.init()
    nodes = sorted((node["NodeID"], node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    return dict(nodes)


def share_out(num_envs: int, wanted: Sequence[str] | None) -> list[tuple[str, range]]:
    """Shares the envs out in proportion to the nodes' CPUs. A node may get none."""
    cpus = live_nodes()
    nodes = [node for node in cpus if cpus[node] > 0] if wanted is None else wanted
    if not isinstance(nodes, list | tuple) or not nodes or not all(node in cpus for node in nodes):
        raise ValueError(f"`nodes` must be a list of the ids of live nodes, got {nodes!r}. Those are: {list(cpus)}")
    weights = [0, *itertools.accumulate(cpus[node] or 1 for node in nodes)]
    bounds = [round(num_envs * weight / weights[-1]) for weight in weights]
    return [(node, range(a, b)) for node, (a, b) in zip(nodes, itertools.pairwise(bounds), strict=True) if a < b]


def relocate(lost: str, taken: Sequence[str]) -> str:
    """The node for a lost pool's successor: the same node if it lives, and else the one with the fewest pools."""
    cpus = live_nodes()
    if lost in cpus:
        return lost
    if not cpus:
        raise WorkerDied("no node of the Ray cluster is left")
    return min(cpus, key=lambda node: (cpus[node] == 0, taken.count(node)))

"""One vector env over a Ray cluster, with a pool on each node. See docs/ray.md."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from envring._gymnasium import factory
from envring._gymnasium.vector_env import AsyncVectorEnv
from envring.ray._cluster import Cluster

if TYPE_CHECKING:
    from envring.sb3 import SubprocVecEnv

__all__ = ["make_vec", "make_vec_env"]


def _on_cluster(face: type, nodes: Sequence[str] | None) -> type:
    return type(face.__name__, (face,), {"_open_pool": staticmethod(functools.partial(Cluster, nodes))})


def make_vec(
    id: Any, num_envs: int = 1, *args: Any, nodes: Sequence[str] | None = None, **kwargs: Any
) -> AsyncVectorEnv:
    """envring.make_vec, with the envs shared out among `nodes`.

    `nodes` are Ray's node ids, and by default all nodes that have CPUs.
    """
    return factory.make_vec(id, num_envs, *args, **kwargs, _face=_on_cluster(AsyncVectorEnv, nodes))


def make_vec_env(
    env_id: Any, n_envs: int = 1, *args: Any, nodes: Sequence[str] | None = None, **kwargs: Any
) -> "SubprocVecEnv":
    """envring.sb3.make_vec_env, with the envs shared out among `nodes` as in envring.ray.make_vec."""
    from envring import sb3

    if kwargs.get("vec_env_cls") is not None:
        raise TypeError("envring.ray.make_vec_env() has a class of its own, so it takes no `vec_env_cls`")
    kwargs["vec_env_cls"] = _on_cluster(sb3.SubprocVecEnv, nodes)
    envs: Any = sb3.make_vec_env(env_id, n_envs, *args, **kwargs)
    return envs

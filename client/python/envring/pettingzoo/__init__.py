"""Vector envs of PettingZoo's parallel envs. See docs/multi-agent.md."""

from envring.pettingzoo._concat import concat_vec_envs
from envring.pettingzoo._parallel import ParallelVectorEnv

__all__ = ["ParallelVectorEnv", "concat_vec_envs"]

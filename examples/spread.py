"""SB3's PPO on MPE's simple_spread, with one policy for all agents. Usage: spread.py [STEPS]"""

import sys
from typing import Any

import numpy as np
import torch
from envring.pettingzoo import concat_vec_envs
from mpe2 import simple_spread_v4
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize


def mean_return(envs: Any, act: Any) -> float:
    """Of an agent, in ten episodes of each copy. They have 25 steps."""
    observations, total = envs.reset(), 0.0
    for _ in range(250):
        observations = envs.step(act(observations))[0]
        total += envs.get_original_reward().mean()
    return total / 10


if __name__ == "__main__":
    torch.set_num_threads(1)  # more only slow so small a network
    envs = VecNormalize(concat_vec_envs(simple_spread_v4.parallel_env, 16, "stable_baselines3", workers=2), gamma=0.9)
    model = PPO("MlpPolicy", envs, 1e-3, n_steps=100, batch_size=600, n_epochs=6, gamma=0.9, seed=0)
    print(f"random {mean_return(envs, lambda rows: np.random.randint(5, size=len(rows))):.1f}")
    model.learn(int(sys.argv[1]) if sys.argv[1:] else 600_000)
    print(f"trained {mean_return(envs, lambda rows: model.predict(rows, deterministic=True)[0]):.1f}")
    envs.close()

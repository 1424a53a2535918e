"""Tianshou's PPO on CartPole. Usage: tianshou_ppo.py [STEPS]"""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from envring.tianshou import SubprocVectorEnv
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic


def train(vector_class: Any, steps: int) -> torch.nn.Module:
    np.random.seed(0)
    torch.manual_seed(0)
    envs = vector_class([lambda: gym.make("CartPole-v1")] * 8)
    envs.seed(0)
    actor = DiscreteActor(preprocess_net=Net(state_shape=4, hidden_sizes=[64]), action_shape=2, softmax_output=False)
    ppo = PPO(
        policy=DiscreteActorPolicy(actor=actor, action_space=envs.action_space[0]),
        critic=DiscreteCritic(preprocess_net=Net(state_shape=4, hidden_sizes=[64])),
        optim=AdamOptimizerFactory(lr=3e-3),
    )
    collector: Any = Collector(ppo, envs, VectorReplayBuffer(1024, len(envs)))
    settings = OnPolicyTrainerParams(
        training_collector=collector, max_epochs=1, epoch_num_steps=steps, collection_step_num_env_steps=1024,
        batch_size=256, update_step_num_repetitions=4, test_in_training=False, show_progress=False,
    )  # fmt: skip
    ppo.run_training(settings)
    print(f"mean return {collector.collect(n_episode=16, reset_before_collect=True).returns.mean():.1f}")
    envs.close()
    return actor


if __name__ == "__main__":
    train(SubprocVectorEnv, int(sys.argv[1]) if sys.argv[1:] else 20_000)

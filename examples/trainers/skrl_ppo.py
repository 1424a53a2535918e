"""skrl's PPO on InvertedPendulum. Usage: skrl_ppo.py [STEPS]"""

import sys
from typing import Any

import envring
import numpy as np
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from skrl.agents.torch.ppo import PPO
from skrl.envs.wrappers.torch import wrap_env
from skrl.memories.torch import RandomMemory
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.torch import deterministic_model, gaussian_model

if __name__ == "__main__":
    set_seed(0)
    episodes = RecordEpisodeStatistics(envring.make_vec("InvertedPendulum-v5", 8, autoreset_mode="SameStep"), 20)
    envs = wrap_env(episodes, "gymnasium")
    spaces: dict[str, Any] = {"observation_space": envs.observation_space, "action_space": envs.action_space}
    network = [{"name": "net", "input": "OBSERVATIONS", "layers": [64, 64], "activations": "tanh"}]
    models = {
        "policy": gaussian_model(**spaces, network=network, output="ACTIONS"),
        "value": deterministic_model(**spaces, network=network, output="ONE"),
    }
    settings = {"rollouts": 128, "mini_batches": 4, "experiment": {"write_interval": 0, "checkpoint_interval": 0}}
    agent = PPO(models=models, memory=RandomMemory(memory_size=128, num_envs=envs.num_envs), cfg=settings, **spaces)
    steps = int(sys.argv[1]) if sys.argv[1:] else 20_000
    SequentialTrainer(env=envs, agents=agent, cfg={"timesteps": steps // envs.num_envs, "headless": True}).train()
    print(f"mean return {np.mean(episodes.return_queue):.1f}")

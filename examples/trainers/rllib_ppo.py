"""RLlib's PPO on CartPole. Usage: rllib_ppo.py [STEPS]"""

import sys

import envring
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune import register_env

if __name__ == "__main__":
    register_env("cartpoles", lambda config: envring.make_vec("CartPole-v1", config["num_envs"]))
    config = (
        PPOConfig()
        .environment("cartpoles")
        .env_runners(num_env_runners=1, num_envs_per_env_runner=8, gym_env_vectorize_mode="vector_entry_point")
        .training(train_batch_size_per_learner=2048, num_epochs=6, minibatch_size=256, lr=1e-3)
        .debugging(seed=0)
    )
    ppo = config.build_algo()
    for _ in range((int(sys.argv[1]) if sys.argv[1:] else 20_480) // 2048):
        print(f"mean return {ppo.train()['env_runners']['episode_return_mean']:.1f}")
    ppo.stop()

"""PPO on Hopper that may be killed at any moment: the same command goes on. Usage: resumable.py [STEPS]"""

import sys

from envring.sb3 import Checkpoints, SubprocVecEnv, VecNormalize, make_vec_env
from stable_baselines3 import PPO

if __name__ == "__main__":
    envs = VecNormalize(
        make_vec_env("Hopper-v5", 8, seed=0, monitor_dir="runs/hopper/monitors", vec_env_cls=SubprocVecEnv)
    )
    model = PPO("MlpPolicy", envs, n_steps=256, seed=0, verbose=1)
    Checkpoints("runs/hopper").learn(model, int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    model.save("hopper")
    envs.save("hopper-statistics.pkl")
    envs.close()

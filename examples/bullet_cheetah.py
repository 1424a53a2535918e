"""PPO on PyBullet's HalfCheetah, in Python workers. Usage: bullet_cheetah.py [STEPS]"""

import sys

import pybullet_envs_gymnasium  # noqa: F401  it registers the id
from envring.sb3 import VecNormalize, make_vec_env
from stable_baselines3 import PPO

if __name__ == "__main__":
    # If the simulator crashes, its worker is replaced and the training goes on.
    envs = VecNormalize(make_vec_env("HalfCheetahBulletEnv-v0", n_envs=4, seed=0, on_failure="restart"))
    model = PPO("MlpPolicy", envs, n_steps=512, batch_size=128, verbose=1)
    model.learn(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    model.save("bullet_cheetah")
    envs.close()

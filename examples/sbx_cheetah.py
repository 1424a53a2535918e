"""SBX's PPO, which runs on JAX, on native HalfCheetahs. Usage: sbx_cheetah.py [STEPS]"""

import sys

from envring.sb3 import SubprocVecEnv, VecNormalize, make_vec_env
from sbx import PPO

if __name__ == "__main__":
    envs = VecNormalize(make_vec_env("HalfCheetah-v4", n_envs=16, seed=0, vec_env_cls=SubprocVecEnv))
    model = PPO("MlpPolicy", envs, n_steps=256, batch_size=256, n_epochs=5, verbose=1)
    model.learn(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    model.save("sbx_cheetah")
    envs.close()

"""PPO on Breakout under SB3's Atari wrappers, which need opencv-python-headless. Usage: atari.py [STEPS]"""

import sys

import ale_py  # noqa: F401  it registers the id
from envring.sb3 import SubprocVecEnv, VecFrameStack, make_atari_env
from stable_baselines3 import PPO

if __name__ == "__main__":
    envs = VecFrameStack(make_atari_env("BreakoutNoFrameskip-v4", n_envs=8, seed=0, vec_env_cls=SubprocVecEnv), 4)
    model = PPO("CnnPolicy", envs, n_steps=128, batch_size=256, n_epochs=4, clip_range=0.1, ent_coef=0.01, verbose=1)
    model.learn(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
    model.save("atari")
    envs.close()

"""Stable-Baselines3's vector env classes, factories and on-policy algorithms, on envring pools."""

import stable_baselines3  # noqa: F401  first, since `envring run` imports our modules right after it

from envring.sb3._ahead.algorithms import A2C, PPO, RunAhead
from envring.sb3._callback import StatsCallback
from envring.sb3._checkpoints.learning import Checkpoints
from envring.sb3._factory import attach, make_atari_env, make_vec_env
from envring.sb3._frame_stack import VecFrameStack
from envring.sb3._normalize import VecNormalize
from envring.sb3._serial import DummyVecEnv
from envring.sb3._vec_env import SubprocVecEnv
from envring.sb3._video import VecVideoRecorder

__all__ = [
    "A2C",
    "PPO",
    "Checkpoints",
    "DummyVecEnv",
    "RunAhead",
    "StatsCallback",
    "SubprocVecEnv",
    "VecFrameStack",
    "VecNormalize",
    "VecVideoRecorder",
    "attach",
    "make_atari_env",
    "make_vec_env",
]

"""The three pipelines that people put around an Atari game, and a wrapper of a user's own."""

import ale_py
import gymnasium as gym
from gymnasium import wrappers as w
from stable_baselines3.common import atari_wrappers as sb3
from stable_baselines3.common.monitor import Monitor


def game(name, **kwargs):
    """With every frame, as the NoFrameskip ids have."""
    return w.OrderEnforcing(ale_py.AtariEnv(name, **{"frameskip": 1, "repeat_action_probability": 0.0, **kwargs}))


def as_sb3(env):
    return sb3.AtariWrapper(Monitor(env))


def as_gymnasium(env):
    return w.FrameStackObservation(w.AtariPreprocessing(env, noop_max=30 * has_action(env, 0, "NOOP")), 4)


def as_cleanrl(env):
    env = sb3.EpisodicLifeEnv(sb3.MaxAndSkipEnv(sb3.NoopResetEnv(w.RecordEpisodeStatistics(env))))
    env = sb3.ClipRewardEnv(sb3.FireResetEnv(env) if has_action(env, 1, "FIRE") else env)
    return w.FrameStackObservation(w.GrayscaleObservation(w.ResizeObservation(env, (84, 84))), 4)


def has_action(env, number, meaning):
    return env.unwrapped.get_action_meanings()[number] == meaning


PIPELINES = {"sb3": as_sb3, "gymnasium": as_gymnasium, "cleanrl": as_cleanrl}


class Meddler(gym.Wrapper):
    """Looks at each frame, and changes the emulator's memory."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.unwrapped.ale.setRAM(77, int(observation.sum()) % 10)
        return 255 - observation, reward + observation.mean(), *rest

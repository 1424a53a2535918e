"""Wrappers for stacks: each native one with several arguments, and users' own that reach inside."""

import gymnasium as gym
import numpy as np
from gymnasium import wrappers as w
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.monitor import Monitor

SCALE = 0.1


def with_box_actions(wrap):
    return lambda env: wrap(env) if isinstance(env.action_space, gym.spaces.Box) else env


def over_a_box(wrap, dimensions=(1, 2, 3)):
    return lambda env: wrap(env) if len(env.observation_space.shape or ()) in dimensions else env


def rescale_action(env):
    bounded = np.isfinite(env.action_space.low).all()
    return w.RescaleAction(env, np.float32(-0.5), np.float32(2)) if bounded else env


def time_feature(env):
    """It changes the space of the layer under it, which some wrappers read in each step."""
    return TimeFeatureWrapper(gym.wrappers.OrderEnforcing(env), test_mode=env.observation_space.shape[0] % 2 == 1)


NATIVE = {
    "TimeLimit": lambda env: w.TimeLimit(env, 7),
    "RecordEpisodeStatistics": lambda env: w.RecordEpisodeStatistics(env, 2, f"episode{str(env).count('<')}"),
    "ClipAction": with_box_actions(w.ClipAction),
    "RescaleAction": with_box_actions(rescale_action),
    "TransformAction": with_box_actions(lambda env: w.TransformAction(env, lambda a: (0.5 - a) / 3, None)),
    "FlattenObservation": over_a_box(w.FlattenObservation),
    "float32": over_a_box(lambda env: w.DtypeObservation(env, np.float32)),
    "float64": over_a_box(lambda env: w.DtypeObservation(env, np.float64)),
    "NormalizeObservation": over_a_box(lambda env: w.NormalizeObservation(env, 1e-3)),
    "clip": over_a_box(lambda env: w.TransformObservation(env, lambda o: np.clip(o, -1, 1), env.observation_space)),
    "promote": over_a_box(lambda env: w.TransformObservation(env, lambda o, k=np.float64(0.3): k * o, None)),  # noqa: B008
    "TimeAware": over_a_box(w.TimeAwareObservation),
    "TimeAware, normalized": over_a_box(lambda env: w.TimeAwareObservation(env, normalize_time=True)),
    "TimeAware, as a dict": over_a_box(lambda env: w.TimeAwareObservation(env, flatten=False)),
    "FrameStack": over_a_box(lambda env: w.FrameStackObservation(env, 3), (1, 2)),
    "FrameStack, zeros": over_a_box(lambda env: w.FrameStackObservation(env, 1, padding_type="zero"), (1, 2)),
    "TimeFeature": over_a_box(time_feature, (1,)),
    "NormalizeReward": lambda env: w.NormalizeReward(env, 0.9),
    "ClipReward": lambda env: w.ClipReward(env, -0.5, 0),
    "ClipReward, above": lambda env: w.ClipReward(env, None, np.float32(0.7)),
    "scale": lambda env: w.TransformReward(env, lambda r: -r * SCALE + 1),
    "Monitor": Monitor,
}


class Bonus(gym.Wrapper):
    """Reads the simulator after each step."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        core = self.unwrapped
        seen = core.data.cfrc_ext.sum() + core.data.ncon if hasattr(core, "data") else core.state[0]
        return observation, np.float32(reward + seen), *rest


class Wind(gym.Wrapper):
    """Changes the state, the model and an attribute before each step."""

    def step(self, action):
        core, gust = self.unwrapped, float(self.np_random.random())
        if hasattr(core, "data"):
            core.data.qfrc_applied[0], core.model.opt.gravity[2] = gust, -9 - gust
            core.init_qpos[1] += gust / 1000
            core.frame_skip = 2 + (gust > 0.5)
        else:
            core.state = np.asarray(core.state, np.float64) * 0.99
            for name in {"force_mag", "max_torque", "power", "force", "dt"} & set(dir(core)):
                setattr(core, name, getattr(core, name) * (np.float64(1.01) if gust > 0.9 else 0.99))
        return self.env.step(action)


class Patcher(gym.Wrapper):
    """Replaces a method of the layers under it for a while."""

    steps = 0

    def step(self, action):
        self.steps += 1
        core = self.unwrapped
        if self.steps == 4:
            step = core.step
            core.step = lambda action: (*(result := step(action))[:1], result[1] + 1, *result[2:])
        if self.steps == 9:
            vars(core).pop("step", None)
        return list(self.env.step(action))


USERS = {
    "Bonus": Bonus,
    "Wind": Wind,
    "Patcher": Patcher,
    "tanh": lambda env: w.TransformReward(env, lambda r: float(np.tanh(r))),
}


def make(env_id, names, **kwargs):
    env = gym.make(env_id, max_episode_steps=11, **kwargs)
    for name in names:
        env = (NATIVE | USERS)[name](env)
    return env


def single_file_ppo(env_id="HalfCheetah-v5"):
    env = w.ClipAction(w.RecordEpisodeStatistics(w.FlattenObservation(gym.make(env_id, max_episode_steps=20))))
    env = w.NormalizeObservation(env)
    env = w.TransformObservation(env, lambda obs: np.clip(obs, -10, 10), env.observation_space)
    return w.TransformReward(w.NormalizeReward(env), lambda reward: np.clip(reward, -10, 10))

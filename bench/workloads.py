"""Envs that stand for kinds of work, for the benchmarks."""

import time
from typing import Any

import gymnasium as gym
import numpy as np

_LATENESS = 50e-6  # the slack that Linux gives a timer


class Images(gym.Env):
    """Costs almost nothing, so that moving its observations is all that is measured."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.action_space = gym.spaces.Discrete(4)
        self._shape, self._steps = shape, 0

    def _observe(self) -> np.ndarray:
        return np.full(self._shape, self._steps % 256, np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._steps += 1
        return self._observe(), 0.0, False, self._steps >= 500, {}


class Rover(gym.Env):
    """A user's own env in NumPy, of about 25 µs a step: a point that steers between obstacles to a goal."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (14,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def _observe(self) -> np.ndarray:
        self._gaps = np.linalg.norm(self._obstacles - self._place, axis=1)
        return np.concatenate([self._place, self._speed, self._goal - self._place, self._gaps]).astype(np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._place, self._goal, *obstacles = self.np_random.uniform(-5, 5, (10, 2))
        self._obstacles, self._speed, self._steps = np.array(obstacles), np.zeros(2), 0
        return self._observe(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._steps += 1
        self._speed = 0.9 * self._speed + 0.1 * np.clip(action, -1, 1) + self.np_random.normal(0, 0.01, 2)
        self._place = np.clip(self._place + self._speed, -5, 5)
        observation, distance = self._observe(), float(np.linalg.norm(self._goal - self._place))
        reward = -0.1 * distance - 0.01 * np.square(action).sum() - np.exp(-4 * self._gaps).sum()
        return observation, float(reward), distance < 0.3, self._steps >= 200, {"distance": distance}


class Sleepy(gym.Env):
    """An outside simulator: 2 to 6 ms a step, `reset_seconds` a reset, and episodes of about 60 steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (12,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def __init__(self, reset_seconds: float = 0.15) -> None:
        self._reset_seconds, self._seconds = reset_seconds, 0.0

    def _sleep(self, seconds: float) -> None:
        """A late wake-up may be the vector env's fault, so it counts only the lateness of an idle machine."""
        time.sleep(seconds)
        self._seconds += seconds + _LATENESS

    def lap(self) -> float:
        """The seconds that it has slept since the last call."""
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._sleep(self._reset_seconds)
        self._state = self.np_random.normal(size=12).astype(np.float32)
        return self._state, {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._sleep(self.np_random.uniform(0.002, 0.006))
        self._state = np.float32(0.9) * self._state[::-1] + action.sum()
        return self._state, float(self._state[0]), self.np_random.random() < 1 / 60, False, {}


class Errand(Sleepy):
    """Its episodes have 10 to 100 steps, as their seeds decide."""

    def __init__(self) -> None:
        super().__init__(0.004)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        result = super().reset(seed=seed)
        self._left = self.np_random.integers(10, 101)
        return result

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._left -= 1
        return *super().step(action)[:2], self._left == 0, False, {}


def cheetah_from_pixels() -> gym.Env:
    return gym.wrappers.AddRenderObservation(gym.make("HalfCheetah-v5", render_mode="rgb_array", width=96, height=96))


def walker() -> gym.Env:
    import shimmy
    from dm_control import suite

    return shimmy.DmControlCompatibilityV0(suite.load("walker", "walk"))


def walker_from_pixels() -> gym.Env:
    import shimmy
    from dm_control import suite
    from dm_control.suite.wrappers import pixels

    env = pixels.Wrapper(suite.load("walker", "walk"), render_kwargs={"height": 84, "width": 84, "camera_id": 0})
    return shimmy.DmControlCompatibilityV0(env)


def meta_world() -> gym.Env:
    return gym.make("metaworld:Meta-World/MT1", env_name="assembly-v3", seed=0, disable_env_checker=True)


def grey_images() -> gym.Env:
    return Images((84, 84, 1))


def small_images() -> gym.Env:
    return Images((84, 84, 4))


def lunar_lander() -> gym.Env:
    """With no render mode. For an id, make_vec_env asks for one, and the env then simulates its exhaust."""
    return gym.make("LunarLander-v3")


def breakout() -> gym.Env:
    """As SB3's make_atari_env has it."""
    from stable_baselines3.common.atari_wrappers import AtariWrapper
    from stable_baselines3.common.monitor import Monitor

    return AtariWrapper(Monitor(gym.make("ale_py:BreakoutNoFrameskip-v4")))


def recorded_cheetah() -> gym.Env:
    return gym.wrappers.RecordEpisodeStatistics(gym.make("HalfCheetah-v5"))


def normalized_cheetah() -> gym.Env:
    """The seven wrappers of a typical single-file PPO."""
    env: gym.Env = gym.wrappers.FlattenObservation(gym.make("HalfCheetah-v5"))
    env = gym.wrappers.ClipAction(gym.wrappers.RecordEpisodeStatistics(env))
    env = gym.wrappers.NormalizeObservation(env)
    env = gym.wrappers.TransformObservation(env, lambda obs: np.clip(obs, -10, 10), env.observation_space)
    return gym.wrappers.TransformReward(gym.wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))  # type: ignore[call-overload]


class StayUpright(gym.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        pitch = self.unwrapped.data.qpos[2]  # type: ignore[attr-defined]
        return observation, reward - 0.1 * abs(pitch), terminated, truncated, info


def shaped_cheetah() -> gym.Env:
    return StayUpright(gym.make("HalfCheetah-v5"))


class Sleeper(Images):
    """Waits as a remote simulator does, so that many workers fit on few cores."""

    def __init__(self, seconds: float = 0.02) -> None:
        super().__init__((17,))
        self._seconds = seconds

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        time.sleep(self._seconds)
        return super().step(action)


class Uneven(Images):
    """One step in five does ten times the work of the others, which take about 0.1 ms."""

    def __init__(self) -> None:
        super().__init__((17,))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        sum(range(80_000 if self.np_random.random() < 0.2 else 8_000))
        return super().step(action)

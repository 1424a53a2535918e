"""Real trainers as contenders. A turn is a fixed piece of training, and its answer says where the time went.

All contenders start from one seed. So those with the same numbers do the same work in each turn.
"""

import contextlib
import hashlib
import importlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from envring._bench.contenders import target

Turn = Callable[[float], dict[str, Any]]
Contender = Iterator[tuple[Turn, str]]

# Each is the module, the class, its settings beyond the defaults, and the steps of each env in a turn. PPO's
# update takes time in proportion to its rollout, so a short one keeps the share of each, and lets turns be short.
TRAINERS: dict[str, tuple[str, str, dict[str, Any], int]] = {
    "ppo": ("stable_baselines3", "PPO", {"n_steps": 256}, 256),
    "sac": ("stable_baselines3", "SAC", {"learning_starts": 0, "buffer_size": 20_000}, 64),
    "sbx": ("sbx", "PPO", {"n_steps": 256}, 256),
}
# After this long, the trainer's idle threads have stopped spinning.
_SETTLING_SECONDS = 0.1


class _Clock:
    """Takes the place of the step() of a vector env, and times it."""

    def __init__(self, envs: Any) -> None:
        self.step, self.seconds = envs.step, 0.0
        self.actions: list[np.ndarray] = []
        self.results: list[Any] | None = None  # results are recorded only if this is a list
        envs.step = self

    def __call__(self, actions: np.ndarray) -> Any:
        start = time.perf_counter()
        result = self.step(actions)
        self.seconds += time.perf_counter() - start
        self.actions.append(actions.copy())
        if self.results is not None:
            self.results.append(result)
        return result

    def replay(self) -> None:
        """From now on a step returns the recorded results, and so costs nothing."""
        if self.results:
            recorded, self.results = itertools.cycle(self.results), None
            self.step = lambda _: next(recorded)


def measured(envs: Any, train: Callable[[], Any], free: bool = False, double: Any = None) -> Turn:
    """Returns a function that times one turn of `train`.

    With `free`, the envs repeat the results of their first turn. `double` is a second vector env that takes the same
    actions in a tight loop.
    """
    clock = _Clock(envs)
    clock.results = [] if free else None

    def turn(_: float) -> dict[str, Any]:
        clock.seconds, clock.actions = 0.0, []
        start = time.perf_counter()
        train()
        seconds, steps = time.perf_counter() - start, len(clock.actions)
        clock.replay()
        answer = {
            "rate": steps * envs.num_envs / seconds,
            "env_us": 1e6 * clock.seconds / steps,
            "actions": hashlib.sha256(np.array(clock.actions).tobytes()).hexdigest(),
        }
        if double is not None:
            time.sleep(_SETTLING_SECONDS)
            start = time.perf_counter()
            for actions in clock.actions:
                double.step(actions)
            answer["tight_us"] = 1e6 * (time.perf_counter() - start) / steps
        return answer

    return turn


def learner(model: Any, steps: int) -> Callable[[], Any]:
    """Returns a function that continues the training for `steps` steps of each env."""
    return lambda: model.learn(steps * model.n_envs, reset_num_timesteps=False, log_interval=None)


def _make(env: str, n: int, cls: str, backend: str | None) -> Any:
    if cls == "envring":
        from envring.sb3 import SubprocVecEnv, make_vec_env

        return make_vec_env(target(env), n, 0, backend=backend, vec_env_cls=SubprocVecEnv)
    from stable_baselines3.common import env_util, vec_env

    keywords = {"start_method": "fork"} if cls == "SubprocVecEnv" else {}
    return env_util.make_vec_env(target(env), n, 0, vec_env_cls=getattr(vec_env, cls), vec_env_kwargs=keywords)


def sb3(
    env: str,
    n: int,
    trainer: str,
    cls: str,
    backend: str | None = None,
    free: bool = False,
    tight: bool = False,
    threads: int | None = None,
    rollout: int | None = None,
    ahead: bool = False,
    **more: Any,
) -> Contender:
    import torch  # first, as in users' programs

    if threads is not None:
        torch.set_num_threads(threads)
    module, name, settings, steps = TRAINERS[trainer]
    if rollout is not None:
        settings, steps = {**settings, "n_steps": rollout}, rollout
    if ahead:  # it vouches for the clock that stands in for step()
        module, settings = "envring.sb3", {**settings, "run_ahead": True}
    with contextlib.ExitStack() as stack:
        envs, *doubles = (
            stack.enter_context(contextlib.closing(_make(env, n, cls, backend))) for _ in range(1 + tight)
        )
        for double in doubles:
            double.reset()
        policy = "MultiInputPolicy" if isinstance(envs.observation_space, gym.spaces.Dict) else "MlpPolicy"
        model = getattr(importlib.import_module(module), name)(policy, envs, seed=0, **settings, **more)
        # SB3 puts a wrapper of its own around envs of images.
        yield measured(model.env, learner(model, steps), free, *doubles), getattr(envs, "backend", "")

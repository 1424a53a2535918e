"""A vector env with its wrappers, as a leader sees it. The wrappers themselves see the steps later, and in order."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

from envring._face.face import Face
from envring._pool.protocol import Results
from envring._rollouts import batches
from envring._rollouts.stock import home_of, stock_name

# Gives what a wrapper makes of some envs' observations. It also gets those envs, and whose episodes have ended.
Filter = Callable[[Any, np.ndarray, np.ndarray], Any]

_OF_OBSERVATIONS = ("VecExtractDictObs", "VecFrameStack", "VecNormalize", "VecTransposeImage")
_KNOWN = (
    *_OF_OBSERVATIONS, "VecMonitor",
    "ClipReward", "DictInfoToList", "NormalizeReward", "RecordEpisodeStatistics", "TransformReward",
)  # fmt: skip
_FACES = ("envring._gymnasium.vector_env", "envring.sb3._vec_env")


class Obstacle(NamedTuple):
    """What keeps a rollout in lockstep, and what to change."""

    text: str
    is_a_doubt: bool = False  # whether it may well be harmless, so that the user can vouch for it


def _stacking(stacks: Any) -> Filter:
    if hasattr(stacks, "sub_stacked_observations"):
        parts = {key: _stacking(part) for key, part in stacks.sub_stacked_observations.items()}
        return lambda rows, envs, ended: {key: parts[key](frames, envs, ended) for key, frames in rows.items()}
    held, axis = stacks.stacked_obs.copy(), stacks.stack_dimension

    def push(frames: np.ndarray, envs: np.ndarray, ended: np.ndarray) -> np.ndarray:
        depth = frames.shape[axis]
        kept = held[envs, depth:] if stacks.channels_first else held[envs, ..., depth:]
        kept[ended] = 0
        held[envs] = new = np.concatenate((kept, frames), axis, dtype=held.dtype, casting="unsafe")
        return new

    return push


def _kind_of(wrapper: Any) -> str | None:
    return next((cls.__name__ for cls in type(wrapper).__mro__ if cls.__name__ in _OF_OBSERVATIONS), None)


def _filter_of(wrapper: Any) -> Filter:
    if (kind := _kind_of(wrapper)) == "VecFrameStack":
        return _stacking(wrapper.stacked_obs)
    if kind == "VecExtractDictObs":
        return lambda rows, *_: rows[wrapper.key]
    function = wrapper.normalize_obs if kind == "VecNormalize" else wrapper.transpose_observations
    return lambda rows, *_: function(rows)


class Stack:
    def __init__(self, envs: Any) -> None:
        self.wrappers: list[Any] = []  # from the innermost
        self.is_gymnasiums = isinstance(envs, gym.vector.VectorEnv)
        self.space = envs.single_observation_space if self.is_gymnasiums else envs.observation_space
        while envs is not envs.unwrapped:
            self.wrappers.insert(0, envs)
            envs = envs.env if self.is_gymnasiums else envs.venv
        self.face = envs
        self.has_a_pool = isinstance(envs, Face)

    @property
    def has_teams(self) -> bool:
        """Whether the face's rows are not simply the pool's envs, as with several agents in each."""
        return home_of(self.face._step_result) not in _FACES or self.face.num_envs != self.face._pool.num_envs

    def obstacles(self) -> list[Obstacle]:
        face, name = self.face, type(self.face).__name__
        if not self.has_a_pool:
            return [Obstacle(f"Only the workers of envring's SubprocVecEnv can run ahead, and this is a {name}.")]
        if face._pool.num_envs == 1:
            return [Obstacle("There is only one env, which waits for no other.")]
        if self.has_teams:
            return [Obstacle("The rows of a multi-agent env cannot run ahead.")]
        found = []
        if face._pool.shares_data:
            found.append(Obstacle("Envs in one worker share data, so their order matters. Leave `workers` out."))
        if not face._may_bypass or home_of(face.step) not in _FACES:
            found.append(
                Obstacle(f"This {name} has a step of its own, which may change observations or actions.", True)
            )
        for inner, wrapper in itertools.pairwise([face, *self.wrappers]):
            name = type(wrapper).__name__
            if _is_learning(wrapper) and getattr(wrapper, "obs_update_interval", 1) == 1:
                advice = "Use envring's class with `obs_update_interval`, or pass norm_obs=False."
                found.append(Obstacle(f"{name} scales each observation by those of all envs in that step. {advice}"))
            elif hasattr(type(wrapper), "_capture_frame"):
                found.append(Obstacle(f"{name} draws all envs at one step. Record an evaluation env instead."))
            elif not (
                _kind_of(wrapper) or is_space_dtype_shape_equiv(wrapper.observation_space, inner.observation_space)
            ):
                found.append(
                    Obstacle(f"The wrapper {name} changes the observations. Do that in a wrapper of each env.")
                )
            elif stock_name(wrapper) not in _KNOWN:
                found.append(
                    Obstacle(f"The wrapper {name} may change observations or actions, or call the envs.", True)
                )
        return found

    def level_steps(self) -> float:
        """After how many steps a wrapper needs all envs to be level."""
        slow = (one for one in self.wrappers if hasattr(type(one), "_steps_to_update") and _is_learning(one))
        return min((one._steps_to_update() for one in slow if one.obs_update_interval > 1), default=math.inf)


def _is_learning(wrapper: Any) -> bool:
    return _kind_of(wrapper) == "VecNormalize" and wrapper.training and wrapper.norm_obs


class View:
    """Each env's newest observation, as the outermost wrapper will give it. Make it while the envs are level."""

    def __init__(self, stack: Stack, observations: Any) -> None:
        self._space, self._batcher = stack.space, stack.face._batcher
        self._filters = [_filter_of(wrapper) for wrapper in stack.wrappers if _kind_of(wrapper)]
        self.batch = batches.mapped(batches.copied, self._space, observations)

    def see(self, results: Results) -> None:
        envs: Any = results.envs
        rows = self._batcher.batch(results.leaves, envs)
        for apply in self._filters:
            rows = apply(rows, envs, results.terminated | results.truncated)
        self.batch = batches.mapped(
            lambda _, old, new: batches.with_rows(old, envs, new), self._space, self.batch, rows
        )

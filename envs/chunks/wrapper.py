"""envring.ActionChunks."""

import collections
import copy
import functools
import numbers
import operator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.chunks import deferring
from envring._envs.chunks.later import DrawnAtOnce, Later, made
from envring._shared.errors import describe_value
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

MARK = "chunk_size"  # the attribute by which a stack shows that it takes chunks
_SUCCESS = ("chunk_success", "is_success", "success")


def success_in(info: Any) -> bool | None:
    """What a step's info says of success, under any of the usual keys."""
    said = [value for value in map(info.get, _SUCCESS) if value is not None]
    each = (np.asarray(list(value.values()) if isinstance(value, dict) else value) for value in said)
    return any(np.all(one.astype(bool) & (one == one)) for one in each) if said else None  # NaN is no success


def _check_count(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer, got {value!r}")


class ActionChunks(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Takes up to `size` actions in one step, and makes only the observations that it returns.

    The observation is the last step's, or with `history` a stack of that many steps' observations, from the oldest.
    After a reset, the first observation fills the stack. The info is the last step's, with "chunk_steps",
    "chunk_rewards", which is padded with zeros, and "chunk_success" if the env reports success. See docs/evaluating.md.
    """

    def __init__(self, env: gym.Env, size: int, history: int | None = None) -> None:
        _check_count("size", size)
        if history is not None:
            _check_count("history", history)
        gym.utils.RecordConstructorArgs.__init__(self, size=size, history=history)
        gym.Wrapper.__init__(self, env)
        self.chunk_size, self.history = int(size), history and int(history)
        self.action_space = batch_space(env.action_space, self.chunk_size)
        if self.history:
            self.observation_space = batch_space(env.observation_space, self.history)
        self._recent: list[Any] = []

    def explain(self) -> str:
        """Says whether the frames inside a chunk are skipped, and if not, why."""
        try:
            deferring.step_for(self.env, self.chunk_size > (self.history or 1) > 1, after_checks=True)
        except DrawnAtOnce as why:
            return f"An observation is made at every step, since {why}."
        return "Only the observations that are returned are made."

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if self.history:
            self._recent = [copy.deepcopy(observation)] * self.history
            observation = self._stacked()
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        actions, wanted = self._actions_in(action), self.history or 1
        try:
            step = deferring.step_for(self.env, len(actions) > wanted > 1)
        except DrawnAtOnce:
            step = self._step_at_once
        recent = collections.deque[Later](map(made, self._recent), wanted)
        rewards, successes = [], []
        for left, one in zip(range(len(actions), 0, -1), actions, strict=True):
            # The episode may end early, and a history then needs observations from before its last step.
            later, reward, terminated, truncated, info = step(one, left > wanted > 1)
            recent.append(made(self._own(later())) if left <= wanted else later)
            rewards.append(copy.copy(reward))
            successes.append(success_in(info))
            if terminated or truncated:
                break
        if self.history:
            self._recent = [self._own(later()) for later in recent]
        observation = self._stacked() if self.history else recent[-1]()
        info = {**info, "chunk_steps": len(rewards), "chunk_rewards": self._padded(rewards)}
        if any(success is not None for success in successes):
            info["chunk_success"] = any(successes)
        return observation, functools.reduce(operator.add, rewards, 0), terminated, truncated, info

    def _step_at_once(self, action: Any, keeps: bool) -> tuple[Any, ...]:
        observation, *outcome = self.env.step(action)
        return made(copy.deepcopy(observation) if keeps else observation), *outcome

    def _own(self, observation: Any) -> Any:
        """An env may write its next observation into the same array."""
        return copy.deepcopy(observation) if self.history else observation

    def _stacked(self) -> Any:
        out: Any = create_empty_array(self.env.observation_space, len(self._recent))
        return concatenate(self.env.observation_space, self._recent, out)

    def _padded(self, rewards: list[Any]) -> np.ndarray:
        padded = np.zeros((self.chunk_size, *np.shape(rewards[0])))
        padded[: len(rewards)] = rewards
        return padded

    def _actions_in(self, chunk: Any) -> list[Any]:
        shape = self.env.action_space.shape
        try:
            actions = list(iterate(self.action_space, chunk))
        except (TypeError, LookupError, ValueError):
            actions = []
        if not 0 < len(actions) <= self.chunk_size or (shape is not None and np.shape(actions[0]) != shape):
            raise ValueError(
                f"a chunk must have from 1 to {self.chunk_size} actions of {self.env.action_space}, "
                f"got {describe_value(chunk)}"
            )
        return actions

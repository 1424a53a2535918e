"""envring.collect."""

import contextlib
import dataclasses
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from envring._core import Autoreset
from envring._envs.calls import Request
from envring._pool.options import positive_integer
from envring._pool.protocol import Results
from envring._rollouts import batches
from envring._rollouts.ahead import Ahead
from envring._rollouts.batches import Table
from envring._rollouts.pace import Pace, Stretch
from envring._rollouts.stack import Stack, View
from envring._shared import errors

Policy = Callable[[Any, np.ndarray], Any]

_paces: weakref.WeakKeyDictionary[Any, Pace] = weakref.WeakKeyDictionary()


@dataclasses.dataclass
class Rollout:
    """Arrays by step and env. For a Dict or a Tuple, each part is such an array. A Text gives an array of objects.

    `observations` has one more step than the rest, and `last_observations` is the batch for the next call. `extras` is
    what the policy returned beside its actions. `infos` lists what step() gave, and `final_observations` maps
    (step, env) to the observation that ended an episode. From an SB3 class, `truncated` is false if `terminated`.
    """

    observations: Any
    actions: Any
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    extras: Any
    infos: list[Any]
    final_observations: dict[tuple[int, int], Any]
    last_observations: Any


def collect(envs: Any, policy: Policy, observations: Any, steps: int) -> Rollout:
    """Takes `steps` steps of every env, each at its own pace, from the batch `observations`. See docs/rollouts.md.

    policy(observations, steps) gets a row for every env, with the number of that row's step. It returns actions, or
    (actions, extras). It may see a row more than once, so a row's result must depend on that row and its step alone.
    Extras are arrays or tensors, alone or in a dict or a tuple. With Tuple or Text actions they must be a dict.

    `envs` is any vector env but ParallelVectorEnv. Ours with workers run ahead, also under the SB3 wrappers that PPO
    allows, and Gymnasium's RecordEpisodeStatistics, DictInfoToList and those for rewards. Others step in lockstep.
    With autoreset disabled, this resets each env whose episode ends.
    """
    return _Collector(envs, policy, observations, positive_integer("steps", steps)).run()


def _check_shape(space: spaces.Space, column: Any) -> None:
    if space.shape is not None and math.prod(np.shape(column)[1:]) != math.prod(space.shape):
        raise ValueError(f"`observations` has the shape {np.shape(column)}, and one env's space has {space.shape}")


def _has_extras(given: Any, space: spaces.Space) -> bool:
    """Where a batch of actions may be a tuple itself, the extras must be a dict."""
    if type(given) is not tuple or len(given) != 2:
        return False
    if space.shape is not None or isinstance(space, spaces.Dict):
        return True
    second = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
    return isinstance(given[1], dict) and not (isinstance(second, spaces.Dict) and second.keys() == given[1].keys())


class _Collector:
    """It is both the loop and its leader."""

    bytes_per_step = 0

    def __init__(self, envs: Any, policy: Policy, observations: Any, steps: int) -> None:
        self._envs, self._policy, self._steps, self._stack = envs, policy, steps, Stack(envs)
        stack, count = self._stack, envs.num_envs
        if any(cls.__name__ == "ParallelVectorEnv" for cls in type(stack.face).__mro__):
            raise TypeError("collect() needs a row for each agent. Use concat_vec_envs() from envring.pettingzoo.")
        self._action_space = envs.single_action_space if stack.is_gymnasiums else envs.action_space
        self._mode = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP) if stack.is_gymnasiums else None
        self._observations = Table("observations", stack.space, steps + 1, count)
        self._actions = Table("policy's actions", self._action_space, steps, count)
        self._extras = Table("policy's extras", None, steps, count)
        self._outcomes = [Table(name, None, steps, count) for name in ("rewards", "terminations", "truncations")]
        self._infos: list[Any] = []
        self._finals: dict[tuple[int, int], Any] = {}
        if type(observations) is tuple and len(observations) == 2 and stack.space.shape is not None:
            raise ValueError("`observations` is a tuple. Pass only the first of the two results of reset().")
        self._last = batches.mapped(batches.as_numpy, stack.space, observations)
        batches.mapped(_check_shape, stack.space, self._last)
        self._observations.put(self._last, 0)
        self._resets_itself = False

    def run(self) -> Rollout:
        stack = self._stack
        with contextlib.ExitStack() as undo:
            is_disabled = self._mode is AutoresetMode.DISABLED
            pace = (
                None if stack.obstacles() or (is_disabled and stack.wrappers) else _paces.setdefault(stack.face, Pace())
            )
            if pace and stack.is_gymnasiums:
                self._prepare_the_face(undo)
            while left := self._steps - len(self._infos):
                if pace is None:
                    self._loop(left)
                else:
                    self._run_stretch(pace, pace.plan(min(left, stack.level_steps()), stack.face._pool))
        rewards, terminated, truncated = (table.arrays() for table in self._outcomes)
        return Rollout(
            self._observations.arrays(), self._actions.arrays(), rewards, terminated, truncated, self._extras.arrays(),
            self._infos, self._finals, batches.mapped(batches.copied, stack.space, self._last),
        )  # fmt: skip

    def _prepare_the_face(self, undo: contextlib.ExitStack) -> None:
        face = self._stack.face
        undo.enter_context(face._turns.lock)
        face._begin("collect")
        face._refuse_first_ready("collect")
        if self._mode is AutoresetMode.DISABLED:  # a slow reset must not hold up the other envs
            undo.callback(setattr, face._pool, "autoreset", Autoreset.Disabled)
            face._pool.autoreset, self._resets_itself = Autoreset.SameStep, True

    def _run_stretch(self, pace: Pace, stretch: Stretch) -> None:
        pace.start()
        if stretch.share is None:
            self._loop(stretch.steps)
        else:
            self._first = len(self._infos)
            self._view, self._at = View(self._stack, self._last), np.full(self._envs.num_envs, self._first)
            self._waiting = batches.mapped(batches.copied, self._stack.space, self._last)
            actions = self._ask(self._last, self._at)
            with Ahead(self._stack.face, stretch, self):
                for _ in range(stretch.steps):
                    self._step(actions)
        pace.stop(stretch)

    def _loop(self, steps: int) -> None:
        for step in range(len(self._infos), len(self._infos) + steps):
            self._step(self._ask(self._last, np.full(self._envs.num_envs, step)))

    def _ask(self, observations: Any, steps: np.ndarray, envs: Any = None) -> Any:
        at = len(self._infos) if envs is None else steps[envs]
        # The policy gets copies, which it may keep or change.
        given = self._policy(batches.mapped(batches.copied, self._stack.space, observations), steps.copy())
        actions, extras = given if _has_extras(given, self._action_space) else (given, None)
        if actions is None or (type(actions) is tuple and self._action_space.shape is not None):
            raise TypeError(f"the policy must return actions or (actions, extras), got {errors.describe_value(given)}")
        self._extras.put(extras, at, envs)
        if type(actions) is not np.ndarray:
            actions = batches.mapped(batches.as_numpy, self._action_space, actions)
        self._actions.put(actions, at, envs)
        return actions

    def _step(self, actions: Any) -> None:
        step, finals = len(self._infos), {}
        if self._resets_itself:
            face = self._stack.face
            face._pool.send_actions(actions, None, face._split)
            results = face._pool.receive_all(None)
            finals = {env: final for env, (final, _) in results.resets.items()}
            observations, *outcome, infos = face._step_result(results._replace(resets={}))
        elif self._stack.is_gymnasiums:
            observations, *outcome, infos = self._envs.step(actions)
        else:
            observations, rewards, dones, infos = self._envs.step(actions)
            truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
            outcome = [rewards, np.logical_and(dones, ~truncated), truncated]
        for table, column in zip(self._outcomes, outcome, strict=True):
            table.put(column, step)
        if (ended := outcome[1] | outcome[2]).any():
            ended = ended.reshape(len(ended), -1).all(1)
            for env in np.flatnonzero(ended).tolist():
                self._finals[step, env] = finals[env] if finals else self._final(env, observations, infos)
            if self._mode is AutoresetMode.DISABLED and not self._resets_itself and ended.any():
                observations, _ = self._envs.reset(options={"reset_mask": ended})
        self._observations.put(observations, step + 1)
        self._infos.append(infos)
        self._last = observations

    def _final(self, env: int, observations: Any, infos: Any) -> Any:
        if self._mode is None:
            return infos[env].get("terminal_observation")
        if self._mode is AutoresetMode.SAME_STEP:
            return infos["final_obs"][env] if isinstance(infos, dict) else infos[env]["final_obs"]
        return batches.mapped(lambda space, column: batches.copied(space, column[env]), self._stack.space, observations)

    def begin(self, actions: Any) -> bool:
        return True

    def see(self, results: Results) -> None:
        self._view.see(results)

    def act(self, envs: list[int], steps: list[int]) -> Any:
        """An env that is not to act keeps the row that the policy saw last, with its step."""

        def update(_: Any, old: Any, new: Any) -> Any:
            return batches.with_rows(
                old, rows, new[rows] if isinstance(new, np.ndarray) else [new[env] for env in envs]
            )

        rows, space = np.array(envs), self._stack.space
        self._at[rows] = np.add(steps, self._first)
        self._waiting = batches.mapped(update, space, self._waiting, self._view.batch)
        return self._ask(self._waiting, self._at, rows)

    def follow(self, step: int, actions: Any) -> None:
        """The loop has no actions of its own to compare."""

    def answer(self, step: int, requests: Sequence[Request]) -> None:
        return None

"""The public classes."""

import weakref
from typing import Any, Literal

from stable_baselines3.a2c.a2c import A2C as _A2C
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.ppo.ppo import PPO as _PPO

from envring._rollouts.stack import Obstacle, Stack
from envring.sb3._ahead import guide
from envring.sb3._signatures import extending

Choice = bool | Literal["auto"]

_histories: weakref.WeakKeyDictionary[Any, guide.History] = weakref.WeakKeyDictionary()


def _checked(choice: Any) -> Choice:
    if not isinstance(choice, bool) and choice != "auto":
        raise ValueError(f'`run_ahead` must be "auto", True or False, got {choice!r}')
    return choice


def _history_of(model: Any, stack: Stack) -> guide.History:
    setup = id(stack.face), id(model.policy)
    if model not in _histories or _histories[model].setup != setup:
        _histories[model] = guide.History(setup)
    return _histories[model]


class RunningAhead:
    """The algorithms here derive from this and not from RunAhead, so that RunAhead may still be put before them."""

    run_ahead: Choice = "auto"

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if not issubclass(cls, BaseAlgorithm):
            return
        algorithm: Any = super()
        if not hasattr(algorithm, "collect_rollouts") or issubclass(cls, OffPolicyAlgorithm):
            raise TypeError(f"name RunAhead before an on-policy algorithm: `class {cls.__name__}(RunAhead, TRPO)`")

        @extending(algorithm.__init__)
        def __init__(self: Any, *args: Any, run_ahead: Choice = "auto", **keywords: Any) -> None:
            RunningAhead.__init__(self, *args, run_ahead=run_ahead, **keywords)

        if cls.__init__ is RunningAhead.__init__:
            cls.__init__ = __init__  # type: ignore[method-assign]

    def __init__(self, *args: Any, run_ahead: Choice = "auto", **keywords: Any) -> None:
        self.run_ahead = _checked(run_ahead)
        super().__init__(*args, **keywords)

    def _excluded_save_params(self) -> list[str]:
        """To vouch for one script's callbacks says nothing of another's."""
        return [*super()._excluded_save_params(), "run_ahead"]  # type: ignore[misc]

    def collect_rollouts(
        self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int, *args: Any, **keywords: Any
    ) -> bool:
        loop = super().collect_rollouts  # type: ignore[misc]
        if _checked(self.run_ahead) is False or not (stack := Stack(env)).has_a_pool:
            return loop(env, callback, rollout_buffer, n_rollout_steps, *args, **keywords)
        with guide.Guide(self, loop, stack, _history_of(self, stack), callback, n_rollout_steps) as in_its_place:
            return loop(env, in_its_place, rollout_buffer, n_rollout_steps, *args, **keywords)

    def explain(self: Any) -> str:
        """A text that says whether the rollouts run ahead, what holds them back, and what to change.

        It knows the callbacks of the last learn().
        """
        if self.run_ahead is False or self.env is None:
            return f"The rollouts run in lockstep, since {'run_ahead=False' if self.env else 'there is no env'}."
        history = _history_of(self, stack := Stack(self.env))
        found = guide.obstacles(self, super().collect_rollouts, stack, history)  # type: ignore[misc]
        if history.most_quiet == 1:
            found.append(Obstacle("A callback acts at every step. Give it a longer period."))
        elif history.most_quiet == 0 and type(self).collect_rollouts is not RunningAhead.collect_rollouts:
            found.append(Obstacle(f"{type(self).__name__}.collect_rollouts() has not called that of super() so far."))
        if not found:
            return f"Nothing keeps the rollouts from running ahead. {history.pace.describe()}"
        lines = ["The rollouts run in lockstep:", *(f"- {one.text}" for one in found)]
        if all(one.is_a_doubt for one in found):
            lines.append("If you know that this is harmless, pass run_ahead=True.")
        return "\n".join(lines)


class RunAhead(RunningAhead):
    """Lets the envs of an on-policy algorithm go at their own pace, with the same weights. See docs/rollouts.md.

    Name it before the algorithm: `class Mine(RunAhead, MaskablePPO)`. It adds the keyword `run_ahead`, and explain().
    """


class PPO(RunningAhead, _PPO):
    """SB3's PPO, whose envs do not wait for each other."""


class A2C(RunningAhead, _A2C):
    """SB3's A2C, whose envs do not wait for each other."""

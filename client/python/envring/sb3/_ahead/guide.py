"""Takes the callback's place in SB3's own loop, and from there divides the rollout into stretches."""

import contextlib
import dataclasses
from typing import Any

from envring._rollouts.ahead import Ahead, Guard
from envring._rollouts.pace import Pace, Stretch
from envring._rollouts.stack import Obstacle, Stack
from envring._rollouts.stock import home_of, is_a_librarys, stock_name
from envring._shared import errors
from envring.sb3._ahead import callbacks
from envring.sb3._ahead.actor import Actor, obstacles_in

_LOOPS = (
    "sb3_contrib.ppo_mask.ppo_mask",
    "sb3_contrib.ppo_recurrent.ppo_recurrent",
    "stable_baselines3.common.on_policy_algorithm",
)


@dataclasses.dataclass
class History:
    """What the rollouts of one model on one vector env have shown. It is no part of the model's state."""

    setup: tuple[int, int] = (0, 0)  # the ids of the vector env and the policy
    pace: Pace = dataclasses.field(default_factory=Pace)
    doubts: list[Obstacle] = dataclasses.field(default_factory=list)  # about the last rollout's callbacks
    most_quiet: float = 0  # the longest that the callbacks have only watched, or 0 before the first rollout
    failure: Obstacle | None = None  # of a trial
    has_passed: bool = False
    has_warned: bool = False


def obstacles(model: Any, loop: Any, stack: Stack, history: History) -> list[Obstacle]:
    """`loop` is the collect_rollouts() that is to follow."""
    found = [*stack.obstacles(), *obstacles_in(model.policy), *history.doubts, *filter(None, [history.failure])]
    if home_of(loop) not in _LOOPS or not is_a_librarys(model._update_info_buffer):
        found.append(Obstacle(f"{type(model).__name__} runs code of its own at every step of a rollout.", True))
    if not stock_name(model.rollout_buffer):
        found.append(Obstacle(f"The buffer {type(model.rollout_buffer).__name__} has code of its own.", True))
    return [one for one in found if not (one.is_a_doubt and model.run_ahead is True)]


class Guide(contextlib.ExitStack):
    def __init__(self, model: Any, loop: Any, stack: Stack, history: History, callback: Any, steps: int) -> None:
        super().__init__()
        self._model, self._loop, self._stack, self._history, self._callback = model, loop, stack, history, callback
        self._steps, self._done = steps, 0
        self._end = self._level_at = 0  # of the stretch, and where the callbacks next need the envs to be level
        self._stretch: Stretch | None = None
        self._ahead: Ahead | None = None
        self._guards = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._callback, name)

    def update_locals(self, given: dict[str, Any]) -> None:
        self._callback.update_locals({**given, "callback": self._callback})

    def on_rollout_start(self) -> None:
        self._callback.on_rollout_start()
        self._plan()

    def on_step(self) -> bool:
        self._done += 1
        if self._ahead is not None and self._ahead.taken == self._ahead.steps:
            self._end_the_lead()
        elif self._done == self._end and self._stretch:
            self._history.pace.stop(self._stretch)
        if self._guards and self._done < self._level_at:
            with Guard(self._stack.face), self._ahead.letting_threads_in() if self._ahead else contextlib.nullcontext():
                goes_on = self._callback.on_step()
        else:
            goes_on = self._callback.on_step()
        if goes_on and self._end <= self._done < self._steps:
            self._plan()
        return goes_on

    def _plan(self) -> None:
        model, history, done = self._model, self._history, self._done
        quiet, history.doubts = callbacks.quiet_steps(self._callback)
        history.most_quiet = max(history.most_quiet, quiet)
        self._level_at = int(min(self._steps, done + quiet))
        stretch = history.pace.plan(min(self._level_at - done, self._stack.level_steps()), self._stack.face._pool)
        self._guards = model.run_ahead is True and bool(history.doubts)
        if stretch.share is not None and (found := obstacles(model, self._loop, self._stack, history)):
            self._stretch, self._end, self._guards = None, self._steps, False
            if model.run_ahead is True and not history.has_warned:
                history.has_warned = True
                errors.warn(f"the rollouts run in lockstep, though run_ahead=True. {found[0].text}")
            return
        self._stretch, self._end = stretch, done + stretch.steps
        history.pace.start()
        if stretch.share is not None:
            self._actor = Actor(model, self._stack, done, not history.has_passed)
            self._ahead = self.enter_context(Ahead(self._stack.face, stretch, self._actor))

    def _end_the_lead(self) -> None:
        history, self._ahead, self._end = self._history, None, self._done
        self.close()
        history.failure, history.has_passed = self._actor.failure, self._actor.failure is None
        if history.has_passed and self._stretch:
            history.pace.stop(self._stretch)

    def __exit__(self, *error: Any) -> None:
        if self._ahead is not None and self._ahead.has_lost_steps:
            self._model._last_obs = None  # so a later learn() resets the envs, which have left that observation behind
        super().__exit__(*error)

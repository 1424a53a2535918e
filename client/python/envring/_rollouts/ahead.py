"""Runs the envs ahead of a loop that was written for lockstep.

For a stretch, an Ahead stands in for a face's pool. Its *leader* gives each env its next action as soon as the env is
ready. The loop *follows*: it steps the face and its wrappers as ever, and gets each step's results once they are whole.
"""

import collections
import contextlib
import inspect
import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from envring._envs.calls import Request
from envring._pool.protocol import Results, Split
from envring._rollouts.pace import Stretch
from envring._shared import errors

_MOST_BYTES = 256 << 20  # of results that the loop has yet to take
_PATIENCE = 0.05  # how long a ready env waits for others, which may be waiting for it, as in a shared simulator
# What may be asked of a pool whose envs are stepping.
_HARMLESS = frozenset({
    "action_space", "all", "backend", "check", "close", "monitors", "num_envs", "observation_space", "processes",
    "stats", "turns",
})  # fmt: skip


class Leader(Protocol):
    bytes_per_step: int  # that it keeps until the loop has followed

    def begin(self, actions: Any) -> bool:
        """Takes the loop's first actions. Returns whether it can lead from there."""

    def see(self, results: Results) -> None: ...

    def act(self, envs: list[int], steps: list[int]) -> Any:
        """Returns a whole batch of actions, of which only the rows of `envs` are used."""

    def follow(self, step: int, actions: Any) -> None:
        """Takes the loop's later actions, for steps that have been sent already."""

    def answer(self, step: int, requests: Sequence[Request]) -> list[Any] | None:
        """The answers to a call that the loop makes before `step`, or None if it is not expected."""


def _callers() -> Iterator[str]:
    """The callbacks and then the vector wrappers that are in this thread's stack, each from the innermost."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    for one in (one for one in owners if hasattr(type(one), "_on_step")):
        yield f"the callback {getattr(getattr(one, 'callback', None), '__name__', type(one).__name__)}"
    for one in (one for one in owners if hasattr(type(one), "getattr_recursive")):
        yield f"the wrapper {type(one).__name__}"


class Guard:
    """Stands in for a face's pool, and refuses calls on the envs."""

    def __init__(self, face: Any) -> None:
        self._face = face

    def __enter__(self) -> Any:
        self._pool, self._face._pool = self._face._pool, self
        return self

    def __exit__(self, *_: Any) -> None:
        self._face._pool = self._pool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name) if name in _HARMLESS else self._refuse()

    def _refuse(self) -> NoReturn:
        raise errors.Error(
            f"{next(_callers(), 'the program')} has called the envs in the middle of a rollout, where they may be at "
            "different steps. Call them between rollouts, or use run_ahead=False."
        )


class Ahead(Guard):
    """Other threads wait until it is gone."""

    def __init__(self, face: Any, stretch: Stretch, leader: Leader) -> None:
        super().__init__(face)
        self.steps, self._share, self._leader = stretch.steps, stretch.share or 0.0, leader
        self.taken = 0  # the steps whose results the loop has
        self._at = [0] * face._pool.num_envs  # the step that each env is in, or is to take next
        self._rows: dict[int, dict[int, tuple[Results, int]]] = collections.defaultdict(dict)  # by step and env
        self._held: list[int] = []  # the envs that are too far ahead
        self._busy = self._lead = 0
        self._turn = contextlib.ExitStack()

    def __enter__(self) -> Any:
        self._turn.enter_context(self._face._turns.lock)
        return super().__enter__()

    def __exit__(self, *_: Any) -> None:
        super().__exit__()
        self._turn.close()

    @contextlib.contextmanager
    def letting_threads_in(self) -> Iterator[None]:
        """For code that may wait for another thread's call. Put a Guard over it first, which refuses that call."""
        self._turn.close()
        yield
        self._turn.enter_context(self._face._turns.lock)

    @property
    def has_lost_steps(self) -> bool:
        """Whether any env has gone further than the loop's present step."""
        return self.taken < self.steps and max(self._at) > 0

    def try_step(self, *_: Any) -> None:
        return None

    def drain(self) -> None:
        if self.taken == 0:
            self._pool.drain()

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        answers = self._leader.answer(self.taken, requests) if envs == self._pool.all else None
        return self._refuse() if answers is None else answers

    def send_actions(self, actions: Any, envs: list[int] | None, split: Split) -> None:
        if envs is not None or self.taken == self.steps:
            self._refuse()
        if self.taken > 0:
            return self._leader.follow(self.taken, actions)
        self._split = split
        self._pool.drain()
        if not self._leader.begin(actions):
            self.steps = 1
        self._send(actions, list(self._pool.all))

    def _send(self, actions: Any, envs: list[int]) -> None:
        if type(actions) is np.ndarray:
            rows: Any = actions[envs]
        else:
            each = list(self._split(actions))
            rows = [each[env] for env in envs]
        self._pool.send_actions(rows, envs, iter)
        self._busy += len(envs)

    def receive_all(self, timeout: float | None, views: bool = False) -> Results:
        at, count = self._at, len(self._at)
        while len(self._rows[self.taken]) < count:
            results = self._pool.receive(max(1, math.ceil(self._share * self._busy)), _PATIENCE)
            envs = results.envs.tolist()
            self._busy -= len(envs)
            for row, env in enumerate(envs):
                self._rows[at[env]][env] = results, row
                at[env] += 1
            if not self._lead:
                step_bytes = self._leader.bytes_per_step + _bytes_of(results) * count // len(envs)
                self._lead = max(2, _MOST_BYTES // step_bytes)
            if self.steps > 1:
                self._leader.see(results)
                self._go_on(envs)
        rows = self._rows.pop(self.taken)
        self.taken += 1
        if self._held:
            self._go_on([])
        return _joined([rows[env] for env in range(count)])

    def _go_on(self, envs: list[int]) -> None:
        at, limit = self._at, min(self.steps, self.taken + self._lead)
        envs = self._held + envs
        self._held = [env for env in envs if limit <= at[env] < self.steps]
        if ready := [env for env in envs if at[env] < limit]:
            self._send(self._leader.act(ready, [at[env] for env in ready]), ready)


def _bytes_of(value: Any) -> int:
    if isinstance(value, dict | list | tuple):
        return 64 + sum(map(_bytes_of, value.values() if isinstance(value, dict) else value))
    return getattr(value, "nbytes", 0) or sys.getsizeof(value)


def _joined(rows: list[tuple[Results, int]]) -> Results:
    """The results of one step of all envs, from where each env's are."""

    def leaf(place: int) -> Any:
        values = [part.leaves[place][row] for part, row in rows]
        return values if any(type(part.leaves[place]) is list for part, _ in rows) else np.array(values)

    return Results(
        None,
        tuple(map(leaf, range(len(rows[0][0].leaves)))),
        np.array([part.rewards[row] for part, row in rows]),
        np.result_type(*{part.reward_dtypes.get(row, part.reward_dtype) for part, row in rows}),
        np.array([part.terminated[row] for part, row in rows]),
        np.array([part.truncated[row] for part, row in rows]),
        {env: part.infos[row] for env, (part, row) in enumerate(rows) if row in part.infos},
        {env: part.resets[row] for env, (part, row) in enumerate(rows) if row in part.resets},
        {env: part.outcomes[row] for env, (part, row) in enumerate(rows) if row in part.outcomes},
        {},
    )

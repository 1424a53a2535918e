"""The envs of a native worker that has a twin, on whose objects any call can be made."""

import contextlib
import copy
import time
from collections.abc import Iterator, Sequence
from typing import Any

from envring._client import Handle
from envring._core import Call
from envring._envs import calls, states
from envring._envs.calls import Request
from envring._envs.explaining import Stack
from envring._pool.backends import Luggage, NativeEnvs
from envring._shared import pickling
from envring._shared.errors import NeedsWorkers
from envring._shared.monitors import HISTORY_NAMES, Monitors
from envring._shared.tiles import Place


def _plain(request: Request) -> Request:
    return (int(request[0]), *request[1:])


class _Burden:
    """Measures how much of the program's time goes into calls on the twin.

    Such a call costs up to a millisecond an env, and one in a Python worker a hundredth of that. So a program that
    keeps spending much of its time in them is faster once the pool is reshaped.
    """

    SHARE, SECONDS, CALLS = 0.2, 2.0, 100

    def __init__(self) -> None:
        self._excess, self._calls, self._last = 0.0, 0, 0.0

    @contextlib.contextmanager
    def carrying(self) -> Iterator[None]:
        start = time.monotonic()
        self._excess = max(0.0, self._excess - self.SHARE * (start - self._last))
        self._calls = self._calls + 1 if self._excess else 0
        yield
        self._last = time.monotonic()
        self._excess += (1 - self.SHARE) * (self._last - start)

    def is_too_much(self) -> bool:
        return self._excess > self.SECONDS and self._calls > self.CALLS


class TwinnedEnvs(NativeEnvs):
    def __init__(self, handle: Handle, monitors: Monitors) -> None:
        super().__init__(handle, handle.ask_twin((Call.Seeds,)))
        self.monitors, self._episodes = handle.ask_twin((Call.Monitors,)), monitors
        self._burden = _Burden()

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        """As Pool.call(). All requests of a setter go to the twin at once, so that a refusal has changed no env."""
        if requests and requests[0][0] in calls.SETTERS:
            return self._visit(requests, envs)
        return super().call(requests, envs)

    def _answer_otherwise(self, request: Request, envs: Sequence[int]) -> list[Any]:
        if not calls.is_constant(request):
            return self._visit([request] * len(envs), envs)
        answers, variants = self._handle.ask_twin((Call.AnswerAs, _plain(request), list(envs)))
        return [copy.deepcopy(answers[variant]) for variant in variants]

    def _wholes(self, envs: Sequence[int], histories: Sequence[Any]) -> list[states.Whole]:
        seeds, monitors = self._seeds, self._episodes.settings
        return [
            states.Whole(
                seeds.with_stream(env, saved),
                seeds.seed_of(env),
                own.t_start if self.monitors[env] and (own := monitors[env]) else None,
                history,
            )
            for env, saved, history in zip(envs, self._ask_worker(Call.Inspect, envs), histories, strict=True)
        ]

    def _visit(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        """Makes the calls on the twin. Raises NeedsWorkers if the pool must be reshaped."""
        if self._burden.is_too_much() and not self._handle.pending():
            raise NeedsWorkers
        with self._burden.carrying():
            return self._ask_twin(requests, envs)

    def _ask_twin(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        handle = self._handle
        histories = self._episodes.histories(envs, True) if requests[0][1] in HISTORY_NAMES else [None] * len(envs)
        wholes = self._wholes(envs, histories)
        outcomes = handle.ask_twin((Call.Visit, list(map(_plain, requests)), list(envs), wholes))
        if outcomes is None:
            raise NeedsWorkers
        by_env: dict[int, states.Visited] = dict(zip(envs, outcomes, strict=True))
        revisions: dict[int, Request] = {
            env: (Call.Revise, states.encode_edits(one.edits), one.kwargs) for env, one in by_env.items() if one.edits
        }
        loads: dict[int, Request] = {env: (Call.Load, one.saved) for env, one in by_env.items() if one.saved}
        for batch in filter(None, (revisions, loads)):
            handle.call(list(batch), list(batch.values()), True)
        for (env, one), whole in zip(by_env.items(), wholes, strict=True):
            if one.edits:
                handle.remember(env, "edits", revisions[env], False)
            if one.saved:
                self._seeds.note(env, one.seed)
            # The attribute wins over an earlier set_parameters(), at the next reset and in a new worker.
            for name, value in one.parameters.items():
                handle.remember(env, name, (Call.ScheduleParameters, {name: value}), False)
                if name in whole.saved["pending"]:
                    handle.set_parameters([env], [{name: value}])
        return [pickling.loads(one.answer) for one in outcomes]

    def load(self, content: dict[str, Any]) -> Any:
        """Loads a snapshot's content. Raises NeedsWorkers if only Python workers can take it."""
        handle, saved = self._handle, content["envs"]
        own = handle.save(True)
        if (content["id"], len(saved)) != (own["id"], len(own["envs"])):
            return super().load(content)  # the base class refuses the snapshot
        if any("pickle" in one or "physics" in one for one in saved):
            raise NeedsWorkers
        edits = {env: states.edits_in(one) for env, one in enumerate(saved) if "edits" in one}
        earlier = {env: states.edits_in(own["envs"][env]) for env in edits}
        differing = [env for env in edits if edits[env] or earlier[env]]
        self._set_edits({env: edits[env] for env in differing})
        try:
            return super().load(content)
        except BaseException:
            self._set_edits({env: earlier[env] for env in differing})
            loads = {env: (Call.Load, own["envs"][env]) for env in differing if not handle.needs_reset(env)}
            handle.call(list(loads), list(loads.values()), True)
            raise

    def _set_edits(self, each: dict[int, states.Edits]) -> None:
        """Rebuilds native envs with these edits, which loses their state. Raises NeedsWorkers."""
        kwargs = self._handle.ask_twin((Call.VetEdits, each)) if each else []
        if kwargs is None:
            raise NeedsWorkers
        pairs = zip(each.values(), kwargs, strict=True)
        revisions = [(Call.Revise, states.encode_edits(edits), own) for edits, own in pairs]
        self._handle.call(list(each), revisions, True)
        for env, revision in zip(each, revisions, strict=True):
            self._handle.remember(env, "edits", revision, False)

    def pack(self, envs: range) -> Luggage:
        settings, variants = self._handle.ask_twin((Call.Pack,))
        content = self._handle.save(False) if self._handle.were_all_reset() else None
        wholes = self._wholes(envs, self._episodes.histories(envs, False))
        return Luggage([settings[variant] for variant in variants], wholes, content)

    def stacks(self, envs: range) -> list[Stack]:
        return [self._handle.ask_twin((Call.Explain,))] * len(envs)

    def _render(self, envs: Sequence[int]) -> list[Any]:
        return self._handle.ask_twin((Call.RenderAs, self._ask_worker(Call.Pose, envs), list(envs)))

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        return self._handle.ask_twin((Call.DrawAs, self._ask_worker(Call.Pose, envs), list(envs), places, follow))

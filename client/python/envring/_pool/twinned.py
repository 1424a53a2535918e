"""The envs of a native worker that has a twin, on whose objects any call can be made."""

import copy
from collections.abc import Sequence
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


class TwinnedEnvs(NativeEnvs):
    def __init__(self, handle: Handle, monitors: Monitors) -> None:
        super().__init__(handle, handle.ask_twin((Call.Seeds,)))
        self.monitors, self._episodes = handle.ask_twin((Call.Monitors,)), monitors

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        """Setters have a request for each env. They go in one visit, so that a refusal has changed none."""
        if requests and requests[0][0] in calls.SETTERS:
            return self._visit(requests, envs)
        return super().call(requests, envs)

    def _answer_otherwise(self, request: Request, envs: Sequence[int]) -> list[Any]:
        if not calls.is_constant(request):
            return self._visit([request] * len(envs), envs)
        answers, variants = self._handle.ask_twin((Call.AnswerAs, _plain(request), list(envs)))
        return [copy.deepcopy(answers[variant]) for variant in variants]

    def _wholes(self, envs: Sequence[int], histories: Sequence[Any]) -> list[states.Whole]:
        seeds, monitors = self._seeds, self.monitors
        return [
            states.Whole(
                saved,
                seeds.generator_of(env, saved),
                seeds.seed_of(env),
                (own := monitors[env]) and own.t_start,
                history,
            )
            for env, saved, history in zip(envs, self._ask_worker(Call.Inspect, envs), histories, strict=True)
        ]

    def _visit(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        """Raises NeedsWorkers."""
        handle = self._handle
        histories = self._episodes.histories(envs, True) if requests[0][1] in HISTORY_NAMES else [None] * len(envs)
        outcomes = handle.ask_twin((Call.Visit, list(map(_plain, requests)), list(envs), self._wholes(envs, histories)))
        if outcomes is None:
            raise NeedsWorkers
        answers, edits, kwargs, saved, seeds = (
            dict(zip(envs, column, strict=True)) for column in zip(*outcomes, strict=True)
        )
        revisions = {env: (Call.Revise, edits[env], kwargs[env]) for env in envs if edits[env]}
        loads = {env: (Call.Load, saved[env]) for env in envs if saved[env]}
        for batch in filter(None, (revisions, loads)):
            handle.call(list(batch), list(batch.values()), True)
        for env, revision in revisions.items():
            handle.remember(env, "edits", revision, False)
        for env in loads:
            self._seeds.note(env, seeds[env])
        return list(map(pickling.loads, answers.values()))

    def pack(self, envs: range) -> Luggage:
        settings, variants = self._handle.ask_twin((Call.Pack,))
        snapshot = None if any(map(self._handle.needs_reset, envs)) else self._handle.snapshot()
        wholes = self._wholes(envs, self._episodes.histories(envs, False))
        return Luggage([settings[variant] for variant in variants], wholes, snapshot)

    def stacks(self, envs: range) -> list[Stack]:
        return [self._handle.ask_twin((Call.Explain,))] * len(envs)

    def _render(self, envs: Sequence[int]) -> list[Any]:
        return self._handle.ask_twin((Call.RenderAs, self._ask_worker(Call.Pose, envs), list(envs)))

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        return self._handle.ask_twin((Call.DrawAs, self._ask_worker(Call.Pose, envs), list(envs), places, follow))

"""All that differs between the kinds of local pool: Python envs, native envs with a twin, and plug-ins."""

import abc
import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from envring._client import Handle
from envring._core import Backend, Call
from envring._envs import calls
from envring._envs.calls import Request
from envring._pool.hooks import raise_reset_needed
from envring._pool.native_seeds import NativeSeeds
from envring._pool.stand_in import StandIn
from envring._shared.monitors import MonitorSettings
from envring._shared.pickling import Courier
from envring._shared.tiles import Place, deliver


class Envs(abc.ABC):
    """`call` and `start_call` are as a Pool's, and `draw` as a Painter's."""

    native: bool
    monitors: Sequence[MonitorSettings | None] = ()  # that no Python env stands behind

    @abc.abstractmethod
    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]: ...

    @abc.abstractmethod
    def start_call(self, request: Request, envs: range) -> Callable[[float | None], list[Any] | None]: ...

    @abc.abstractmethod
    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]: ...

    @abc.abstractmethod
    def send_resets(self, envs: Sequence[int], requests: list[Request]) -> None: ...

    @abc.abstractmethod
    def restore(self, snapshot: bytes) -> Any: ...

    def warning_about_packing(self, envs: range) -> str | None:
        return None


class PythonEnvs(Envs):
    native = False

    def __init__(self, handle: Handle, courier: Courier) -> None:
        self._handle, self._courier = handle, courier

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        if len(set(envs)) < len(envs):
            return [self.call([request], [env])[0] for request, env in zip(requests, envs, strict=True)]
        handovers = self._courier.handovers
        replies = self._handle.call(envs, list(requests), any(map(calls.renders, requests[:1])))
        shares = self._courier.handovers != handovers
        for env, request in zip(envs, requests, strict=True):
            if request[0] in calls.SETTERS:
                self._handle.remember(env, repr(request[:2]), request, shares)
        return replies

    def start_call(self, request: Request, envs: range) -> Callable[[float | None], list[Any] | None]:
        self._handle.send_calls([request] * len(envs), calls.renders(request))
        return self._handle.replies

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        return self._handle.call(envs, [(Call.Draw, place, follow) for place in places], True)

    def send_resets(self, envs: Sequence[int], requests: list[Request]) -> None:
        self._handle.send_resets(envs, requests)

    def restore(self, snapshot: bytes) -> Any:
        return self._handle.restore(snapshot)

    def warning_about_packing(self, envs: range) -> str | None:
        return next(filter(None, self.call([(Call.FindSharedData,)] * len(envs), envs)), None)


class _NativeEnvs(Envs):
    native = True

    def __init__(self, handle: Handle, seeds: list[int | None]) -> None:
        self._handle, self._seeds = handle, NativeSeeds(seeds)

    @abc.abstractmethod
    def _render(self, envs: Sequence[int]) -> list[Any]: ...

    @abc.abstractmethod
    def _answer_constant(self, request: Request, envs: Sequence[int]) -> list[Any]: ...

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        self._handle.check()
        runs = (list(run) for _, run in itertools.groupby(zip(requests, envs, strict=True), lambda pair: id(pair[0])))
        return [answer for run in runs for answer in self._answer(run[0][0], [env for _, env in run])]

    def _answer(self, request: Request, envs: Sequence[int]) -> list[Any]:
        if calls.reads(request, "np_random_seed"):
            return list(map(self._seeds.seed_of, envs))
        if calls.reads(request, "np_random"):
            return list(map(self._seeds.generator_of, envs, self._ask_worker(Call.Save, envs)))
        if not calls.renders(request):
            return self._answer_constant(request, envs)
        for env in filter(self._handle.needs_reset, envs):
            raise_reset_needed(env, "render")
        return self._render(envs)

    def _ask_worker(self, call: int, envs: Sequence[int]) -> list[Any]:
        distinct = list(dict.fromkeys(envs))
        replies = dict(zip(distinct, self._handle.call(distinct, [(call,)] * len(distinct), True), strict=True))
        return [replies[env] for env in envs]

    def start_call(self, request: Request, envs: range) -> Callable[[float | None], list[Any] | None]:
        self._handle.drain()
        answers = self._answer(request, envs)
        return lambda _timeout: answers

    def send_resets(self, envs: Sequence[int], requests: list[Request]) -> None:
        self._handle.drain()  # first, so that an interrupt here leaves the seeds unsent
        seeds = self._seeds.for_reset(envs, [request[0] for request in requests])
        self._handle.send_resets(envs, [(seed, request[1]) for seed, request in zip(seeds, requests, strict=True)])

    def restore(self, snapshot: bytes) -> Any:
        results = self._handle.restore(snapshot)
        self._seeds.forget()
        return results


class TwinnedEnvs(_NativeEnvs):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle, handle.ask_twin((Call.Seeds,)))
        self.monitors = handle.ask_twin((Call.Monitors,))

    def _answer_constant(self, request: Request, envs: Sequence[int]) -> list[Any]:
        answers, variants = self._handle.ask_twin((Call.AnswerAs, (int(request[0]), *request[1:]), list(envs)))
        return [copy.deepcopy(answers[variant]) for variant in variants]

    def _render(self, envs: Sequence[int]) -> list[Any]:
        return self._handle.ask_twin((Call.RenderAs, self._ask_worker(Call.Pose, envs), list(envs)))

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        return self._handle.ask_twin((Call.DrawAs, self._ask_worker(Call.Pose, envs), list(envs), places, follow))


class PluginEnvs(_NativeEnvs):
    """Also built-in envs, in a pool that C++ made."""

    def __init__(self, handle: Handle, facts: dict[str, Any]) -> None:
        super().__init__(handle, [None] * facts["num_envs"])
        self._stand_in = StandIn(facts)

    def _answer_constant(self, request: Request, envs: Sequence[int]) -> list[Any]:
        return [self._stand_in.answer(request)] * len(envs)

    def _render(self, envs: Sequence[int]) -> list[Any]:
        return list(map(self._stand_in.frame, self._ask_worker(Call.Render, envs)))

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        frames = self._answer((Call.Render,), envs)
        return [deliver(self._handle.spill_fd(), *pair) for pair in zip(places, frames, strict=True)]


def envs_of(handle: Handle, courier: Courier, facts: dict[str, Any]) -> Envs:
    if facts["backend"] == Backend.Python:
        return PythonEnvs(handle, courier)
    return TwinnedEnvs(handle) if facts["has_twin"] else PluginEnvs(handle, facts)

"""All that differs between Python workers and a native one. A native worker with a twin is in envring._pool.twinned."""

import abc
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from envring._client import Handle
from envring._core import Call
from envring._envs import calls, states
from envring._envs.calls import Request
from envring._envs.explaining import Row, Stack
from envring._envs.monitor_logs import Log
from envring._pool.hooks import raise_reset_needed
from envring._pool.native_seeds import NativeSeeds
from envring._pool.stand_in import StandIn
from envring._shared.monitors import MonitorSettings
from envring._shared.pickling import Courier
from envring._shared.tiles import Place, deliver


@dataclasses.dataclass
class Luggage:
    """What the envs of a native worker take along to Python workers."""

    settings: list[bytes | None]  # see envring._envs.copies
    wholes: list[states.Whole]
    content: (
        dict[str, Any] | None
    )  # a snapshot's content, for what the segment and the client hold; None until the envs are reset


class Envs(abc.ABC):
    """A pool's envs on one backend.

    `call` and `stacks` are as in Pool, but name each env at most once. `draw` is as in Painter.
    """

    threaded: bool
    monitors: Sequence[MonitorSettings | None] = ()  # the Monitors that have no Python object

    @abc.abstractmethod
    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]: ...

    @abc.abstractmethod
    def stacks(self, envs: range) -> list[Stack]: ...

    @abc.abstractmethod
    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]: ...

    def for_reset(self, envs: Sequence[int], requests: list[Request]) -> list[Request]:
        """The reset requests in the form that the workers take."""
        return requests

    @abc.abstractmethod
    def load(self, content: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def read_logs(self, envs: range) -> tuple[list[list[Log]], list[int]]:
        """The logs of the real Monitors, and each env's steps as far as a native worker has counted them."""

    @abc.abstractmethod
    def write_logs(self, logs: list[list[Log]], steps: dict[int, int]) -> None: ...

    def warning_about_packing(self, envs: range) -> str | None:
        return None


class PythonEnvs(Envs):
    threaded = False

    def __init__(self, handle: Handle, courier: Courier) -> None:
        self._handle, self._courier = handle, courier

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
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

    def stacks(self, envs: range) -> list[Stack]:
        return self.call([(Call.Explain,)] * len(envs), envs)

    def take_in(self, luggage: Luggage) -> None:
        envs, edits = range(len(luggage.wholes)), [whole.edits for whole in luggage.wholes]
        self.call([(Call.Adopt, *pair) for pair in zip(luggage.settings, edits, strict=True)], envs)
        for env, whole in enumerate(luggage.wholes):
            self._handle.remember(env, "edits", (Call.Adopt, None, edits[env]), False)
            if luggage.content is None and whole.saved["pending"]:
                self._handle.set_parameters([env], [whole.saved["pending"]])
        if luggage.content is not None:
            self._handle.load(luggage.content)
        self.call([(Call.Resume, whole) for whole in luggage.wholes], envs)

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        return self._handle.call(envs, [(Call.Draw, place, follow) for place in places], True)

    def load(self, content: dict[str, Any]) -> Any:
        results = self._handle.load(content)
        for env, saved in enumerate(content["envs"]):
            if "edits" in saved:
                self._handle.remember(env, "edits", (Call.Adopt, None, states.edits_in(saved)), False)
        return results

    def read_logs(self, envs: range) -> tuple[list[list[Log]], list[int]]:
        return self.call([(Call.ReadLogs,)] * len(envs), envs), [0] * len(envs)

    def write_logs(self, logs: list[list[Log]], steps: dict[int, int]) -> None:
        self.call([(Call.WriteLogs, own) for own in logs], range(len(logs)))

    def warning_about_packing(self, envs: range) -> str | None:
        return next(filter(None, self.call([(Call.FindSharedData,)] * len(envs), envs)), None)


class NativeEnvs(Envs):
    threaded = True

    def __init__(self, handle: Handle, seeds: list[int | None]) -> None:
        self._handle, self._seeds = handle, NativeSeeds(seeds)
        self._action_seeds: dict[int, int | None] = {}  # a native env has no action space to keep its seed

    @abc.abstractmethod
    def _render(self, envs: Sequence[int]) -> list[Any]: ...

    @abc.abstractmethod
    def _answer_otherwise(self, request: Request, envs: Sequence[int]) -> list[Any]: ...

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        self._handle.check()
        runs = (list(run) for _, run in itertools.groupby(zip(requests, envs, strict=True), lambda pair: id(pair[0])))
        return [answer for run in runs for answer in self._answer(run[0][0], [env for _, env in run])]

    def _answer(self, request: Request, envs: Sequence[int]) -> list[Any]:
        if request[0] == Call.Seed:
            self._action_seeds.update(dict.fromkeys(envs, request[1]))
            return [...] * len(envs)
        if calls.reads(request, "action_space") and self._action_seeds:
            spaces = self._answer_otherwise(request, envs)
            for env, space in zip(envs, spaces, strict=True):
                space.seed(self._action_seeds.get(env))
            return spaces
        if calls.reads(request, "np_random_seed"):
            return list(map(self._seeds.seed_of, envs))
        if calls.reads(request, "np_random"):
            saved = map(self._seeds.with_stream, envs, self._ask_worker(Call.Save, envs))
            return [states.generator_from(one["stream"]) for one in saved]
        if not calls.renders(request):
            calls.choose(calls.ANSWERS, request[0])
            return self._answer_otherwise(request, envs)
        for env in filter(self._handle.needs_reset, envs):
            raise_reset_needed(env, "render")
        return self._render(envs)

    def _ask_worker(self, call: int, envs: Sequence[int]) -> list[Any]:
        distinct = list(dict.fromkeys(envs))
        replies = dict(zip(distinct, self._handle.call(distinct, [(call,)] * len(distinct), True), strict=True))
        return [replies[env] for env in envs]

    def for_reset(self, envs: Sequence[int], requests: list[Request]) -> list[Request]:
        for name in (name for request in requests for others in request[3:] for name in others):
            raise TypeError(f"reset() got an unexpected keyword argument {name!r}")
        seeds = self._seeds.for_reset(envs, [request[0] for request in requests])
        return [(seed, request[1]) for seed, request in zip(seeds, requests, strict=True)]

    def load(self, content: dict[str, Any]) -> Any:
        results = self._handle.load(content)
        self._seeds.forget()
        return results

    def read_logs(self, envs: range) -> tuple[list[list[Log]], list[int]]:
        return [[] for _ in envs], [saved["total_steps"] for saved in self._ask_worker(Call.Inspect, envs)]

    def write_logs(self, logs: list[list[Log]], steps: dict[int, int]) -> None:
        each = zip(self._ask_worker(Call.Save, list(steps)), steps.values(), strict=True)
        self._handle.call(list(steps), [(Call.Load, {**saved, "total_steps": total}) for saved, total in each], True)


class PluginEnvs(NativeEnvs):
    """Native envs with no twin: a plug-in's, or built-in ones in a pool that C++ made."""

    def __init__(self, handle: Handle, facts: dict[str, Any]) -> None:
        super().__init__(handle, [None] * facts["num_envs"])
        self._stand_in = StandIn(facts)

    def _answer_otherwise(self, request: Request, envs: Sequence[int]) -> list[Any]:
        return [self._stand_in.answer(request)] * len(envs)

    def stacks(self, envs: range) -> list[Stack]:
        return [(Row(self._stand_in.get_wrapper_attr("spec").id),)] * len(envs)

    def _render(self, envs: Sequence[int]) -> list[Any]:
        return list(map(self._stand_in.frame, self._ask_worker(Call.Render, envs)))

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        frames = self._answer((Call.Render,), envs)
        return [deliver(self._handle.spill_fd(), *pair) for pair in zip(places, frames, strict=True)]

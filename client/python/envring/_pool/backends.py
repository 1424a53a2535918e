"""All that differs between Python workers and a native one."""

import abc
import copy
from collections.abc import Callable, Sequence
from typing import Any

from envring._client import Handle
from envring._envs import calls
from envring._envs.calls import Request, Reset
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content, generator_from
from envring._envs.stack.explaining import Row, Stack
from envring._pool.hooks import raise_reset_needed
from envring._pool.kept_calls import KeptCalls
from envring._pool.native_seeds import NativeSeeds
from envring._pool.stand_in import StandIn
from envring._shared.errors import UnfitEnv
from envring._shared.pickling import Courier
from envring._shared.tiles import Place, deliver

_NO_PYTHON = "this pool's worker has no Python, so it cannot run an env function"


def _encoded(requests: Sequence[Request]) -> list[tuple[Any, ...]]:
    """A request that is repeated stays one object, which the handle then pickles once."""
    distinct = {id(request): request for request in requests}
    encoded = {key: request.encoded() for key, request in distinct.items()}
    return [encoded[id(request)] for request in requests]


class Envs(abc.ABC):
    """A pool's envs on one kind of worker.

    `call` and `stacks` are as in Pool, but name each env at most once. `draw` is as in Painter.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    @abc.abstractmethod
    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]: ...

    @abc.abstractmethod
    def stacks(self, envs: range) -> list[Stack]: ...

    @abc.abstractmethod
    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]: ...

    @abc.abstractmethod
    def for_reset(self, envs: Sequence[int], requests: list[Reset]) -> list[tuple[Any, ...]]:
        """The requests in the form that the workers take."""

    def load(self, content: Content) -> Any:
        return self._handle.load(content)

    def read_logs(self, envs: range) -> list[list[Log]]:
        """The logs of the real Monitors."""
        return [[] for _ in envs]

    def write_logs(self, logs: list[list[Log]]) -> None:
        return None

    def warning_about_packing(self, envs: range) -> str | None:
        return None

    def histories(self, envs: range) -> list[tuple[str | None, bool]]:
        return []


class PythonEnvs(Envs):
    def __init__(self, handle: Handle, courier: Courier, kept: KeptCalls, are_copies: bool) -> None:
        """`are_copies` says that all envs were copied from one."""
        super().__init__(handle)
        self._courier, self._kept, self._are_copies = courier, kept, are_copies

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        if not requests:
            return self._handle.call([], [], False)
        if self._are_copies and isinstance(requests[0], calls.CheckSpaces):
            return self._handle.call(envs[:1], [requests[0].encoded()], False) * len(envs)
        if isinstance(requests[0], calls.Rebuild):
            return self._rebuild(requests, envs)
        handovers = self._courier.handovers
        replies = self._handle.call(envs, _encoded(requests), requests[0].renders())
        if isinstance(requests[0], calls.SetAttr):
            self._kept.on_set(envs, requests, self._courier.handovers != handovers)
        return replies

    def _rebuild(self, requests: Sequence[Any], envs: Sequence[int]) -> list[Any]:
        pickles = [self._courier.dumps(request.env_fn) for request in requests]
        try:
            replies = self._handle.call(envs, [calls.Rebuild(one).encoded()[:2] for one in pickles], True)
        except BaseException:
            self._kept.on_changed(envs, "a rebuild that failed")  # some may have been rebuilt
            raise
        finally:
            if self._handle.is_open():
                self._handle.require_reset(list(set(envs).difference(self._handle.stepping())))
        for env, pickled in zip(envs, pickles, strict=True):
            self._kept.on_rebuilt(env, calls.Rebuild(pickled, True).encoded())
        return replies

    def start_call(self, request: Request, envs: range) -> Callable[[float | None], list[Any] | None]:
        self._handle.send_calls([request.encoded()] * len(envs), request.renders())
        return self._handle.replies

    def stacks(self, envs: range) -> list[Stack]:
        return self.call([calls.Explain()] * len(envs), envs)

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        return self._handle.call(envs, [calls.Draw(place, follow).encoded() for place in places], True)

    def for_reset(self, envs: Sequence[int], requests: list[Reset]) -> list[tuple[Any, ...]]:
        return [(*one[:4], self._courier.dumps(one.env_fn)) if one.env_fn else one[:4] for one in requests]

    def read_logs(self, envs: range) -> list[list[Log]]:
        return self.call([calls.ReadLogs()] * len(envs), envs)

    def write_logs(self, logs: list[list[Log]]) -> None:
        self.call(list(map(calls.WriteLogs, logs)), range(len(logs)))

    def warning_about_packing(self, envs: range) -> str | None:
        return next(filter(None, self.call([calls.FindSharedData()] * len(envs), envs)), None)

    def histories(self, envs: range) -> list[tuple[str | None, bool]]:
        return self.call([calls.History()] * len(envs), envs)


class NativeEnvs(Envs):
    """Envs with no Python objects: a plug-in's, or built-in ones in a pool that C++ made."""

    def __init__(self, handle: Handle, facts: dict[str, Any]) -> None:
        super().__init__(handle)
        self._seeds, self._stand_in = NativeSeeds(facts["num_envs"]), StandIn(facts)
        self._action_seeds: dict[int, int | None] = {}  # a native env has no action space to keep its seed

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        self._handle.check()
        requests = [one.request if isinstance(one, calls.InEpisode) else one for one in requests]
        if requests and isinstance(requests[0], calls.Rebuild):
            raise UnfitEnv(_NO_PYTHON)
        if requests and requests[0].renders():
            for env in filter(self._handle.needs_reset, envs):
                raise_reset_needed(env, "render")
            return list(
                map(self._stand_in.frame, self._handle.call(envs, [calls.Render().encoded()] * len(envs), True))
            )
        return list(map(self._answer, requests, envs))

    def _answer(self, request: Request, env: int) -> Any:
        if isinstance(request, calls.Seed):
            self._action_seeds[env] = request.number
            return ...
        read = request.name if isinstance(request, calls.GetAttr | calls.Invoke) else None
        if isinstance(request, calls.HasAttr) or read not in ("action_space", "np_random", "np_random_seed"):
            return self._stand_in.answer(request)
        if read == "np_random_seed":
            return self._seeds.seed_of(env)
        if read == "np_random":
            (saved,) = self._handle.call([env], [(calls.Save.call,)], True)
            return self._seeds.first_generator(env) or generator_from(saved["stream"])
        space = copy.copy(self._stand_in.action_space)
        if env in self._action_seeds:
            space.seed(self._action_seeds[env])
        return space

    def for_reset(self, envs: Sequence[int], requests: list[Reset]) -> list[tuple[Any, ...]]:
        if any(request.env_fn for request in requests):
            raise UnfitEnv(_NO_PYTHON)
        for name in (name for request in requests for name in request.keywords or ()):
            raise TypeError(f"reset() got an unexpected keyword argument {name!r}")
        seeds = self._seeds.for_reset(envs, [request.seed for request in requests])
        return [(seed, request.options) for seed, request in zip(seeds, requests, strict=True)]

    def load(self, content: Content) -> Any:
        results = super().load(content)
        self._seeds.forget()
        return results

    def stacks(self, envs: range) -> list[Stack]:
        return [(Row(self._stand_in.get_wrapper_attr("spec").id),)] * len(envs)

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        frames = self.call([calls.Render()] * len(envs), envs)
        return [deliver(self._handle.spill_fd(), *pair) for pair in zip(places, frames, strict=True)]

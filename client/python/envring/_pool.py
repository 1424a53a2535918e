"""The pool under both Python faces."""

import logging
import time
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np

from envring import _client, _errors, _launch, _pickling, _stand_in
from envring._actions import Actions
from envring._monitors import Monitors, MonitorSettings
from envring._native_seeds import NativeSeeds
from envring._options import Options
from envring._processes import WorkerProcess
from envring._results import Hooks
from envring._source import EXISTING, Source
from envring._start import Start
from envring._video.tap import Tap
from envring._video.tiles import Place, deliver

Request = tuple[Any, ...]

logger = logging.getLogger("envring")
_said: set[str] = set()


def _say_once(reason: str) -> None:
    """A reason that starts with "!" is about an env that could have been native, so it is a warning."""
    if reason and reason not in _said:
        _said.add(reason)
        level = logging.WARNING if reason.startswith("!") else logging.INFO
        logger.log(level, "envring uses Python workers: %s", reason.removeprefix("!"))


def _release(handle: _client.Handle, template: Any, monitors: Monitors, grace: list[float | None]) -> None:
    try:
        handle.close(grace[0])
    finally:
        monitors.close()
        if template is not None:
            template.reap(patience=7)


class Pool:
    def __init__(self, source: Source, options: Options, start: Start, hooks: type[Hooks]) -> None:
        template = None
        if source is EXISTING:
            self._courier = _pickling.Courier()
            self.handle = _client.attach(options.name, "", options, self._courier)
        elif len(source) == 0:
            raise ValueError("a pool needs at least one env, and `env_fns` is empty")
        else:
            self.handle, self._courier, template = _launch.open_pool(source, options, start)
        if template is not None and options.name is not None:
            template.leave()
            template = None
        self.monitors = Monitors()
        self.taps: list[Tap] = []
        self._grace: list[float | None] = [None]
        # Also at exit, and when the pool is collected.
        self._finalizer = weakref.finalize(self, _release, self.handle, template, self.monitors, self._grace)
        try:
            self._describe(hooks)
            if (
                options.workers
                and not self.native
                and (text := next(filter(None, self.call_all(("shared_data",))), ""))
            ):
                _errors.warn(text)
        except BaseException:
            self.close()
            raise

    def _describe(self, hooks: type[Hooks]) -> None:
        facts = self.handle.describe()
        self.num_envs: int = facts["num_envs"]
        self.all = range(self.num_envs)
        self.native: bool = facts["native"]
        self.answers_at_once = self.native  # a call never waits for an env
        self.backend = "native" if self.native else "python"
        self.env_id: str | None = facts["plugin"]["id"] if self.native else None
        self._stand_in = _stand_in.StandIn(facts) if self.native and not facts["has_twin"] else None
        _say_once(facts["reason"])

        # Replies need hooks too, and the space comes in a reply.
        self.handle.set_hooks(Hooks(_stand_in.NO_SPACE, self.monitors), False)
        self.observation_space = self.call([("get_attr", "observation_space")], [0])[0]
        self.action_space = self.call([("get_attr", "action_space")], [0])[0]
        self._actions = Actions(self.action_space)
        self._hooks = hooks(self.observation_space, self.monitors)
        self.taps = self._hooks.taps
        self.set_monitors(self._ask_twin("monitors") if facts["has_twin"] else ())
        self.seeds = NativeSeeds(self._ask_twin("seeds") if facts["has_twin"] else [None] * self.num_envs)

    def set_monitors(self, settings: Sequence[MonitorSettings | None]) -> None:
        self.monitors.settings = settings
        self.handle.set_hooks(self._hooks, any(settings))

    def add_monitors(self) -> None:
        """Gives this attachment episode statistics, for the envs that have no Monitor of their own."""
        settings = MonitorSettings(time.time())
        wrapped = self.call_all(("is_wrapped", "stable_baselines3.common.monitor", "Monitor"))
        own = self.monitors.settings or [None] * self.num_envs
        self.set_monitors([own[env] if wrapped[env] else settings for env in self.all])

    def send_actions(self, actions: Any, envs: list[int] | None, split: Callable[[Any], Iterable]) -> None:
        """For what `handle.send_rows` did not take. `split` gives each env's action."""
        targets = self.all if envs is None else envs
        if isinstance(actions, np.ndarray) and actions.ndim > 0:
            widen = self.native and actions.dtype.kind in "iu" and self.action_space.dtype == np.int64
            if self.handle.send_rows(np.ascontiguousarray(actions, np.int64 if widen else None), envs):
                return
        self.handle.send_each(self._actions.each(actions, targets, split, self.native), envs)

    def send_resets(self, envs: Sequence[int], requests: list[Request]) -> None:
        """Each request is (seed, options), or (seed, options, True) to pass even a None."""
        if self.native:
            seeds = self.seeds.for_reset(envs, [request[0] for request in requests])
            requests = [(seed, request[1]) for seed, request in zip(seeds, requests, strict=True)]
        self.handle.send(True, envs, requests)

    def call_all(self, request: Request) -> list[Any]:
        return self.call([request] * self.num_envs, self.all)

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        """Runs one of envring._worker.calls on each env. An env may be named more than once."""
        if self.native:
            return self._call_native(requests, envs)
        if len(set(envs)) < len(envs):
            return [self.call([request], [env])[0] for request, env in zip(requests, envs, strict=True)]
        handovers = self._courier.handovers
        replies = self.handle.call(envs, list(requests))
        shares = self._courier.handovers != handovers
        for env, request in zip(envs, requests, strict=True):
            if request[0].startswith("set_"):
                self.handle.remember(env, f"{request[0]} {request[1]}", request, shares)
        return replies

    def _call_native(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        kind, name = (*requests[0], None)[:2] if requests else (None, None)
        if kind in ("get_attr", "call") and name == "np_random_seed":
            return [self.seeds.seed_of(env) for env in envs]
        if kind in ("get_attr", "call") and name == "np_random":
            return list(map(self.seeds.generator_of, envs, self.states(envs)))
        if kind == "render" or (kind in ("method", "call") and name == "render"):
            return self._render(envs)
        if self._stand_in is not None:
            return [self._stand_in.answer(request) for request in requests]
        if kind in ("check_spaces", "has_attr", "is_wrapped") or (kind, name) == ("get_attr", "render_mode"):
            answers, variants = self._ask_twin("answer_alike", requests[0], list(envs))
            return [answers[variant] for variant in variants]
        return self._ask_twin("answer", list(requests), list(envs))

    def _render(self, envs: Sequence[int]) -> list[Any]:
        for env in envs:
            if self.handle.needs_reset(env):
                self._hooks.raise_reset_needed(env, "render")
        if self._stand_in is not None:
            return [self._stand_in.frame(self.handle.call([env], [("render",)])[0]) for env in envs]
        return self._ask_twin("draw", self._poses(envs), list(envs))

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        """Has each env's frame delivered to its place in the spill file. Returns what `deliver` does.

        With `follow`, it is drawn whatever the render mode, by a camera that follows the robot.
        """
        if not self.native:
            return self.call([("draw", place, follow) for place in places], envs)
        if self._stand_in is None:
            return self._ask_twin("draw_into", self._poses(envs), list(envs), places, follow)
        return [deliver(self.handle.spill_fd(), *pair) for pair in zip(places, self._render(envs), strict=True)]

    def serve_taps(self, stepped: Container[int]) -> None:
        for tap in list(self.taps):
            if tap.env in stepped and not tap.capture(self):
                self.taps.remove(tap)

    def states(self, envs: Sequence[int]) -> list[dict[str, Any]]:
        """The whole state of native envs, as in proto/snapshot.h."""
        distinct = list(dict.fromkeys(envs))
        saved = dict(zip(distinct, self.handle.call(distinct, [("save",)] * len(distinct)), strict=True))
        return [saved[env] for env in envs]

    def _poses(self, envs: Sequence[int]) -> list[dict[str, Any]]:
        return [saved["state"] for saved in self.states(envs)]

    def _ask_twin(self, *request: Any) -> Any:
        return self.handle.call([self.num_envs], [request])[0]

    def processes(self) -> list[WorkerProcess]:
        """The process of each env. Envs that share a worker have the same one."""
        workers = self.handle.stats()["workers"] if self._finalizer.alive else []
        return [WorkerProcess(worker["pid"]) for worker in workers for _ in worker["envs"]]

    def close(self, grace: float | None = None) -> None:
        while self.taps:
            self.taps.pop().end()
        self._grace[0] = grace
        self._finalizer()

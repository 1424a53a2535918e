"""The pool on this machine."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Container, Sequence
from typing import Any

from envring import _client, _core
from envring._envs import monitor_logs
from envring._envs.calls import GetAttr, Request, Reset
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content
from envring._envs.stack import explaining
from envring._pool import advice, backends, launch
from envring._pool.actions import Actions
from envring._pool.hooks import Hooks
from envring._pool.kept_calls import KeptCalls
from envring._pool.options import Options, say_once
from envring._pool.processes import WorkerProcess
from envring._pool.protocol import Pool, Results, Split
from envring._pool.turns import Turns
from envring._shared import errors, log_files
from envring._shared.monitors import Monitors, MonitorSettings
from envring._shared.source import EXISTING, Source
from envring._shared.start import Start
from envring._shared.tiles import Place
from envring._video.clips import Painter
from envring._video.tap import Tap


def _release(handle: _client.Handle, template: Any, monitors: Monitors, limits: list[float | None]) -> None:
    patience = 0.5
    try:
        # With no server to say that the workers are gone, the template may still be waiting for them.
        patience = 7 + (0 if handle.close(*limits) else _core.unattended_grace())
    finally:
        monitors.close()
        if template is not None:
            template.reap(patience)


class LocalPool(Pool):
    def __init__(
        self, source: Source, options: Options, start: Start, warn: Callable[[str], None] = errors.warn
    ) -> None:
        self.handle, self._courier, template = launch.open_pool(source, options, start)
        self.turns, self._autoreset = Turns(), options.autoreset
        self.restarts = options.restarts
        self._monitors = Monitors()
        self._taps: list[Tap] = []
        self._stepped = False  # whether a step was sent last, and not a reset
        # The pool is also released at exit, and when it is collected. Nobody has asked for that wait, so it is limited.
        self._limits: list[float | None] = [None, _core.unattended_grace()]
        self._finalizer = weakref.finalize(self, _release, self.handle, template, self._monitors, self._limits)
        try:
            facts = self.handle.describe()
            say_once(facts["reason"], facts["surprising"])
            self.num_envs = facts["num_envs"]
            kept = self._kept = KeptCalls(options.restarts or facts["has_a_memory_limit"])
            self._envs: backends.Envs = (
                backends.NativeEnvs(self.handle, facts)
                if facts["is_native"]
                else backends.PythonEnvs(self.handle, self._courier, kept, facts["envs"]["are_copies"])
            )
            self.backend = "python" if facts["reason"] else "native"
            self.observation_space = self.call([GetAttr("observation_space")], [0])[0]
            self.action_space = self.call([GetAttr("action_space")], [0])[0]
            self._actions = Actions(self.action_space, facts["is_native"])
            self._hooks = Hooks(self.observation_space, self._monitors, self.turns.lock, warn, kept)
            self._taps = self._hooks.taps
            self.try_step = self.handle.try_step  # type: ignore[method-assign, assignment]
            self.set_monitors(())
            if options.name and source is not EXISTING and any(one for _, one in self._envs.histories(self.all)):
                raise ValueError(
                    f"a trainer has rebuilt envs of the pool {options.name!r} from other functions. End it with "
                    "`envring stop`, pass fresh=True, or take it as it is with attach()."
                )
            if options.workers and (text := self._envs.warning_about_packing(self.all)):
                self.shares_data = True
                warn(text)
        except BaseException:
            self.close()
            raise

    @property
    def autoreset(self) -> int:
        return self._autoreset

    @autoreset.setter
    def autoreset(self, mode: int) -> None:
        if mode != self._autoreset and self.handle.is_open():
            self.handle.set_autoreset(mode)
        self._autoreset = mode

    @property
    def painter(self) -> Painter:
        return self

    def draw(self, envs: Sequence[int], places: Sequence[Place], follow: bool) -> list[Any]:
        with self.turns.lock:
            self.turns.make_way()
            return self._envs.draw(envs, places, follow)

    def metadata_of(self, env: int) -> dict[str, Any]:
        return self.call([GetAttr("metadata")], [env])[0]

    def check(self) -> None:
        self.handle.check()

    def send_resets(self, envs: Sequence[int], requests: list[Reset]) -> None:
        self._stepped = False
        self.handle.drain()  # first, so that an interrupt here leaves the seeds unsent
        self.handle.send_resets(envs, self._envs.for_reset(envs, requests))

    def reset_some(self, envs: Sequence[int], requests: list[Reset]) -> Results:
        """Resets idle envs while others may be stepping. The results are in the order of `envs`."""
        return self.handle.reset_some(envs, self._envs.for_reset(envs, requests))

    def start_resets(self, envs: list[int], requests: list[Reset]) -> None:
        self.handle.start_resets(envs, self._envs.for_reset(envs, requests))

    def set_episodic(self, is_episodic: bool) -> str | None:
        if not is_episodic:
            if self.handle.is_open():
                self.handle.set_episodic(False, False)
                self.handle.require_reset(self.all)
            return None
        methods = () if self._kept.has_a_record else (name for name, _ in self._envs.histories(self.all) if name)
        unkept = next(iter([*self._kept.unkept.values(), *(f"the call of `{name}`" for name in methods)]), None)
        self.handle.set_episodic(True, unkept is None)
        return unkept

    def stepping(self) -> list[int]:
        return self.handle.stepping()

    def send_actions(self, actions: Any, envs: list[int] | None, split: Split) -> None:
        self._stepped = True
        if self.handle.send_rows(actions, envs):
            return
        if envs is None:
            self.handle.drain()  # first, since that may end episodes
        prepared = self._actions.prepare(actions, self.all if envs is None else envs, split, self.handle.resetting)
        if not self.handle.send_rows(prepared, envs):
            self.handle.send_each(list(prepared), envs)

    def receive_all(self, timeout: float | None, views: bool = False) -> Results | None:
        results = self.handle.receive_all(timeout, views)
        if self._taps and results and self._stepped:
            self._serve_taps(self.all)
        return results

    def receive(self, min_envs: int, timeout: float | None = None) -> Results:
        results = self.handle.receive(min_envs, timeout) or self.handle.receive(1, None)
        if self._taps:
            self._serve_taps(self.all if results.envs is None else results.envs)
        return results

    def _serve_taps(self, stepped: Container[int]) -> None:
        for tap in list(self._taps):
            if (tap.env in stepped or tap.env >= self.num_envs) and not tap.capture(self):
                self._taps.remove(tap)

    def pending(self) -> int:
        return self.handle.pending()

    def drain(self) -> None:
        self.handle.drain()

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        if len(set(envs)) < len(envs):
            return [self.call([request], [env])[0] for request, env in zip(requests, envs, strict=True)]
        return self._envs.call(requests, envs)

    def start_call(self, request: Request) -> Callable[[float | None], list[Any] | None]:
        if isinstance(self._envs, backends.PythonEnvs):
            return self._envs.start_call(request, self.all)
        return super().start_call(request)

    def stacks(self) -> list[explaining.Stack]:
        return self._envs.stacks(self.all)

    def whereabouts(self) -> tuple[str, list[str]]:
        facts, stats = self.handle.describe(), self.stats()
        if facts["is_native"] or facts["envs"]["threads"]:
            return f"in the threads of {'a native' if facts['is_native'] else 'one Python'} worker", []
        workers, text = len(stats["workers"]), advice.on_workers(stats)[1]
        return f"in {workers} Python worker{'s' * (workers > 1)}", [text]

    def has_state(self) -> bool:
        return self.handle.were_all_reset()

    def save(self) -> Content:
        return self.handle.save(False)

    def load(self, content: Content) -> Results:
        self._kept.on_changed(self.all, "restore()")
        return self._envs.load(content)

    def read_logs(self) -> list[list[Log]]:
        """The logs of each env's Monitors. A Monitor that the pool emulates is the outermost, and comes first."""
        logs = self._envs.read_logs(self.all)
        for env, own in enumerate(self.monitors):
            if own:
                logs[env].insert(0, monitor_logs.log_of(own.t_start, 0, ([], [], []), self._monitors.file_of(env)))
        return logs

    def write_logs(self, logs: list[list[Log]]) -> None:
        settings: list[Any] = list(self.monitors)
        ours = {env: logs[env][0] for env, own in enumerate(settings) if own and logs[env]}
        for env, log in ours.items():
            settings[env] = dataclasses.replace(settings[env], t_start=log["t_start"])
            log_files.rewrite(self._monitors.file_of(env), log["text"])
        self.set_monitors(settings)
        self._envs.write_logs([own[env in ours :] for env, own in enumerate(logs)])

    def get_parameters(self, envs: Sequence[int]) -> list[dict[str, Any]]:
        return self.handle.get_parameters(envs)

    def set_parameters(self, envs: Sequence[int], values: list[dict[str, Any]]) -> None:
        self._kept.on_changed(envs, "set_parameters()")
        self.handle.set_parameters(envs, values)

    def set_monitors(self, settings: Sequence[MonitorSettings | None]) -> None:
        self.monitors = settings
        self._monitors.configure(settings)
        self.handle.set_hooks(self._hooks, any(settings))

    def stats(self) -> dict[str, Any]:
        return self.handle.stats()

    def processes(self) -> list[WorkerProcess]:
        with contextlib.suppress(errors.Error):
            return [WorkerProcess(worker["pid"]) for worker in self.stats()["workers"] for _ in worker["envs"]]
        return []

    def close(self, step_limit: float | None = None, limit: float | None = None) -> None:
        while self._taps:
            self._taps.pop().end()
        self._limits[:] = step_limit, limit
        self._finalizer()

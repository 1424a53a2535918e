"""One pool made of a local pool on each of several nodes."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
import ray

from envring import _core
from envring._client import Supervisor
from envring._core import Autoreset
from envring._envs.calls import Request, Reset
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content
from envring._envs.stack.explaining import Stack
from envring._pool.actions import Actions
from envring._pool.hooks import raise_reset_needed
from envring._pool.native_seeds import check_seeds
from envring._pool.options import Options
from envring._pool.processes import WorkerProcess
from envring._pool.protocol import Pool, Results, Split
from envring._pool.turns import Turns
from envring._shared import pickling
from envring._shared.errors import Error
from envring._shared.monitors import MonitorSettings
from envring._shared.source import Source
from envring._shared.spaces import leaves_of
from envring._shared.start import Start
from envring.ray import _merge, _placement
from envring.ray._node import Failed, Resets
from envring.ray._share import Message, Share

_BUSY = 10.0  # the seconds that close() waits for a node's earlier messages


def _part_of(source: Source, envs: range) -> Source:
    cut, recipe = slice(envs.start, envs.stop), source.recipe
    if recipe is not None and isinstance(recipe[1], list):
        recipe = (recipe[0], recipe[1][cut])
    seed = None if source.action_seed is None else source.action_seed + envs.start
    return Source(source.env_fns[cut], source.uniform, seed, recipe)


def _added_specs() -> list[bytes]:
    """The pickled env specs that the trainer's script or its imports registered."""
    specs = []
    for spec in gym.registry.values():
        with contextlib.suppress(Exception):
            if not str(spec.entry_point).startswith("gymnasium."):
                specs.append(cloudpickle.dumps(spec))
    return specs


class Cluster(Pool):
    def __init__(self, nodes: Sequence[str] | None, source: Source, options: Options, start: Start) -> None:
        if options.name is not None:
            raise ValueError("a pool on a Ray cluster cannot have a `name`, which belongs to one machine's daemon")
        self.num_envs, self.turns = len(source), Turns()
        self.autoreset, self._unreset = options.autoreset, True
        self._reset: list[list[int]] | None = None  # each share's envs, if a reset was sent last and not a step
        self._ready: list[tuple[Results, np.ndarray]] = []  # first-ready results that have arrived, and their envs
        self._failed: list[tuple[Exception, np.ndarray]] = []  # and errors
        self.restarts = options.restarts
        places = _placement.share_out(len(source), nodes)
        self._supervisor = Supervisor([(envs.start, envs.stop) for _, envs in places], options.restarts)
        self._shares: list[Share] = []
        shares, specs, classes = self._shares, _added_specs(), pickling.main_classes()

        def relocate(lost: str) -> str:
            return _placement.relocate(lost, [share.node for share in shares])

        try:
            for index, (node, envs) in enumerate(places):
                opening = cloudpickle.dumps((_part_of(source, envs), options, start, specs, classes))
                shares.append(Share(index, envs, node, opening, self._supervisor, relocate))
            backends, are_native, sharing, observation_spaces, action_spaces = zip(*self._collect(shares), strict=True)
        except BaseException:
            self.close(0, 0)
            raise
        self._native, self.shares_data = all(are_native), any(sharing)
        self.backend = "native" if set(backends) == {"native"} else "python"
        self.observation_space, self.action_space = observation_spaces[0], action_spaces[0]
        self._actions = Actions(self.action_space, self._native)
        self._leaves = leaves_of(self.observation_space)

    def check(self) -> None:
        self._supervisor.check()

    def _live_shares(self) -> list[Share]:
        self.check()
        return self._shares

    @staticmethod
    def _collect(shares: Iterable[Share]) -> list[Any]:
        """Collects one answer from each share. The first error is raised once all have answered."""
        answers, errors = [], []
        for share in shares:
            try:
                answers.append(share.collect())
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return answers

    def _split(self, envs: Sequence[int]) -> list[tuple[Share, list[int], list[int]]]:
        """For each share: the positions of its envs in `envs`, and its own numbers for those envs."""
        places = [[i for i, env in enumerate(envs) if env in share.envs] for share in self._live_shares()]
        return [(s, p, [envs[i] - s.envs.start for i in p]) for s, p in zip(self._shares, places, strict=True)]

    def _ask(self, envs: Sequence[int], message: Callable[[list[int], list[int]], Message]) -> list[Any]:
        """Sends message(places, own numbers) to each share that has any of `envs`. Returns each env's answer."""
        involved = [entry for entry in self._split(envs) if entry[1]]
        for share, places, own in involved:
            self._receive_all(share)
            share.post(*message(places, own))
        answers: list[Any] = [None] * len(envs)
        for (_, places, _), replies in zip(involved, self._collect(entry[0] for entry in involved), strict=True):
            for place, reply in zip(places, replies or (), strict=False):
                answers[place] = reply
        return answers

    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        self._check_idle(set(envs))
        return self._ask(envs, lambda places, own: ("on_pool", "call", [requests[i] for i in places], own))

    def stacks(self) -> list[Stack]:
        return self._ask(self.all, lambda *_: ("on_pool", "stacks"))

    def whereabouts(self) -> tuple[str, list[str]]:
        return f"on {len(self._shares)} node{'s' * (len(self._shares) > 1)} of a Ray cluster", []

    def get_parameters(self, envs: Sequence[int]) -> list[dict[str, Any]]:
        return self._ask(envs, lambda _, own: ("on_pool", "get_parameters", own))

    def set_parameters(self, envs: Sequence[int], values: list[dict[str, Any]]) -> None:
        # All are checked first, so that a refusal by one node changes no other.
        self._ask(envs, lambda places, own: ("check_parameters", own, [values[i] for i in places]))
        self._ask(envs, lambda places, own: ("on_pool", "set_parameters", own, [values[i] for i in places]))

    def set_monitors(self, settings: Sequence[MonitorSettings | None]) -> None:
        self.monitors = settings
        for share in self._shares:
            share.monitors = settings[share.envs.start : share.envs.stop]
            share.post("on_pool", "set_monitors", share.monitors)
        self._collect(self._shares)

    def _ask_each(self, message: Callable[[slice], Message]) -> list[Any]:
        """Sends message(the share's envs) to each share. Returns each share's answer."""
        if self.pending():
            raise ValueError(f"env {min(self._pending_envs())} has a step pending; recv() its result first")
        for share in self._live_shares():
            self._receive_all(share)
            share.post(*message(slice(share.envs.start, share.envs.stop)))
        return self._collect(self._shares)

    def has_state(self) -> bool:
        return all(self._ask_each(lambda _: ("on_pool", "has_state")))

    def save(self) -> Content:
        parts = self._ask_each(lambda _: ("on_pool", "save"))
        return {"id": parts[0]["id"], "envs": [saved for part in parts for saved in part["envs"]]}

    def load(self, content: Content) -> Results:
        self.check()
        if len(content["envs"]) != self.num_envs:
            raise ValueError(f"the snapshot is of {len(content['envs'])} envs, and this pool has {self.num_envs}")
        self._ask_each(lambda _: ("prepare_to_load",))
        try:
            parts = self._ask_each(lambda envs: ("on_pool", "load", {**content, "envs": content["envs"][envs]}))
        except ValueError:
            self._ask_each(lambda _: ("finish_loading", False))
            raise
        self._ask_each(lambda _: ("finish_loading", True))
        self._unreset = False
        for share, results in zip(self._shares, parts, strict=True) if self.restarts else ():
            share.note(self._leaves, results, [bool(content["envs"][env]["flags"][2]) for env in share.envs])
        return _merge.results(parts, None)

    def read_logs(self) -> list[list[Log]]:
        return [logs for part in self._ask_each(lambda _: ("on_pool", "read_logs")) for logs in part]

    def write_logs(self, logs: list[list[Log]]) -> None:
        self._ask_each(lambda envs: ("on_pool", "write_logs", logs[envs]))

    def send_resets(self, envs: Sequence[int], requests: list[Reset]) -> None:
        self.drain()
        if self._native:
            check_seeds(request.seed for request in requests)  # before any node resets
        shares = self._split(envs)
        self._reset = [own for _, _, own in shares]
        for share, places, own in shares:
            share.post("reset", own, [requests[i] for i in places])

    def send_actions(self, actions: Any, envs: list[int] | None, split: Split) -> None:
        self.check()
        if self._unreset and self._native:
            raise_reset_needed(0)
        actions = self._actions.prepare(actions, self.all if envs is None else envs, split, list)
        if envs is None:
            self.drain()
            self._reset = None
            for share in self._shares:
                share.post("step", actions[share.envs.start : share.envs.stop], self.autoreset)
            return
        self._start(envs, lambda at: actions[at] if isinstance(actions, np.ndarray) else [actions[i] for i in at])

    def start_resets(self, envs: list[int], requests: list[Reset]) -> None:
        if self._native:
            check_seeds(request.seed for request in requests)
        self._start(envs, lambda places: Resets(requests[i] for i in places))
        self._unreset = False

    def _start(self, envs: list[int], orders_for: Callable[[list[int]], Any]) -> None:
        """Sends each share the actions or the resets for its places in `envs`."""
        self._check_idle(envs)
        for share, places, own in self._split(envs):
            if own:
                share.post("exchange", orders := orders_for(places), own, self.autoreset)
                share.stepping.update(zip(own, orders, strict=True) if type(orders) is Resets else dict.fromkeys(own))
                share.autoreset = self.autoreset

    def _check_idle(self, envs: Iterable[int]) -> None:
        pending = self._pending_envs()
        for env in envs:
            if env in pending:
                raise ValueError(f"env {env} has a step pending, or is named twice; recv() its result first")
            pending.add(env)

    def set_episodic(self, is_episodic: bool) -> str | None:
        for share in self._shares:
            share.is_episodic = is_episodic
        with contextlib.suppress(Error):  # a pool that has ended raises at its next use
            return next(filter(None, self._ask(self.all, lambda *_: ("set_episodic", is_episodic))), None)
        return None

    def _note_step(self, share: Share, results: Results) -> None:
        share.count_steps(results)
        if self.restarts:
            awaits_reset = self.autoreset != Autoreset.SameStep and results.terminated | results.truncated
            share.note(self._leaves, results, awaits_reset)

    def receive_all(self, timeout: float | None, views: bool = False) -> Results | None:
        if not all(share.calls for share in self._live_shares()):
            raise Error("there are no results to wait for: another call has dropped them")
        refs = [share.calls[0][0] for share in self._shares]
        if timeout is not None and ray.wait(refs, num_returns=len(refs), timeout=timeout)[1]:
            return None
        parts = self._collect(self._shares)
        for index, (share, results) in enumerate(zip(self._shares, parts, strict=True)):
            if self._reset is None:
                self._note_step(share, results)
            elif self.restarts:
                share.note(self._leaves, results, share.ended_except(self._reset[index]))
        self._unreset &= self._reset is None
        return _merge.results(parts, None)

    def _receive_one(self, share: Share) -> None:
        try:
            results = share.collect()
        except Exception:
            # This is no env's own error, so it is not known which results went with it.
            share.stepping.clear()
            with contextlib.suppress(Exception):
                share.post("on_pool", "drain")
                while share.calls:
                    share.collect()
            raise
        if not results:
            return
        for env in results.envs:
            del share.stepping[env]
        envs = np.add(results.envs, share.envs.start)
        if type(results) is Failed:
            self._failed.append((share.unpack(results.error), envs))
        else:
            self._note_step(share, results)
            self._ready.append((results, envs))

    def _receive_all(self, share: Share) -> None:
        """Reads the share's outstanding answers, so that the next answer belongs to the next message."""
        while share.calls:
            if share.calls[0][1][0] == "exchange":
                self._receive_one(share)
            else:
                with contextlib.suppress(Exception):  # the answer to a call that was interrupted or timed out
                    share.collect()
                self.check()

    def receive(self, min_envs: int, timeout: float | None = None) -> Results:
        self.check()
        if min_envs > self.pending():
            raise ValueError(
                f"min_envs is {min_envs}, and only {self.pending()} envs have a step pending; send() first"
            )
        enough, deadline = False, time.monotonic() + (math.inf if timeout is None else timeout)
        while not enough:
            for share in self._shares:
                if share.stepping and not share.calls:
                    share.post("exchange", None, [], self.autoreset)
            due = {share.calls[0][0]: share for share in self._shares if share.calls}
            arrived = sum(len(ids) for _, ids in (*self._ready, *self._failed))
            enough = arrived >= (min_envs if time.monotonic() < deadline else 1)
            # Also take every other answer that has arrived, so that no node starves.
            count, patience = (len(due), 0) if enough else (1, None)
            for ref in ray.wait(list(due), num_returns=count, timeout=patience)[0] if due else ():
                self._receive_one(due[ref])
        if self._failed:
            self._failed.sort(key=lambda failed: failed[1][0])
            raise self._failed.pop(0)[0]
        (steps, ids), self._ready = zip(*self._ready, strict=True), []
        return _merge.results(steps, np.concatenate(ids))

    def _pending_envs(self) -> set[int]:
        stepping = {share.envs[env] for share in self._shares for env in share.stepping}
        return stepping.union(*(ids.tolist() for _, ids in (*self._ready, *self._failed)))

    def pending(self) -> int:
        return len(self._pending_envs())

    def stepping(self) -> list[int]:
        return sorted(self._pending_envs())

    def drain(self) -> None:
        for share in self._live_shares():
            self._receive_all(share)
            if share.stepping:
                share.stepping.clear()
                share.post("on_pool", "drain")
                share.collect()
        self._ready, self._failed = [], []

    def stats(self) -> dict[str, Any]:
        each = [share.ask_aside("on_pool", "stats") for share in self._shares or self._live_shares()]
        return _merge.stats(each, [share.envs.start for share in self._shares], [s.node for s in self._shares])

    def processes(self) -> list[WorkerProcess]:
        return []

    def close(self, step_limit: float | None = None, limit: float | None = None) -> None:
        self._supervisor.close()
        shares, self._shares = self._shares, []
        if not shares or not ray.is_initialized():
            return
        limit = _core.close_timeout() if limit is None else limit
        try:
            # A node takes one message at a time. One that stays busy is killed, and its server then closes its envs.
            busy = [share.calls[-1][0] for share in shares if share.calls]
            late = ray.wait(busy, num_returns=len(busy), timeout=_BUSY if step_limit is None else step_limit)[1]
            idle = (share for share in shares if not share.calls or share.calls[-1][0] not in late)
            closing = [share.begin_close(step_limit, limit) for share in idle]
            ray.wait(closing, num_returns=len(closing), timeout=None if limit is None else limit + 3)
        finally:
            for share in shares:
                share.kill()

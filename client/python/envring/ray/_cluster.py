"""Pools on several nodes, behind the methods that the faces call on one Pool and its Handle."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import cloudpickle
import gymnasium as gym
import numpy as np
import ray

from envring import _pickling, _spaces
from envring._actions import Actions
from envring._errors import Error
from envring._monitors import Monitors, MonitorSettings
from envring._options import AUTORESET_MODES, Options
from envring._pool import Request
from envring._results import Hooks, Sb3Hooks
from envring._source import Source
from envring._start import Start
from envring.ray import _merge, _placement
from envring.ray._share import Share


def _part_of(source: Source, envs: range) -> Source:
    cut, recipe = slice(envs.start, envs.stop), source.recipe
    if recipe is not None and isinstance(recipe[1], list):
        recipe = (recipe[0], recipe[1][cut])
    return dataclasses.replace(source, env_fns=source.env_fns[cut], recipe=recipe, identity=None)


def _added_specs() -> list[bytes]:
    """Those that the trainer's script or its imports registered."""
    specs = []
    for spec in gym.registry.values():
        with contextlib.suppress(Exception):
            if not str(spec.entry_point).startswith("gymnasium."):
                specs.append(cloudpickle.dumps(spec))
    return specs


class Cluster:
    answers_at_once = True
    taps = ()

    def __init__(
        self, nodes: Sequence[str] | None, source: Source, options: Options, start: Start, hooks: type[Hooks]
    ) -> None:
        if options.name is not None:
            raise ValueError("a pool on a Ray cluster cannot have a `name`, which belongs to one machine's daemon")
        self.handle, self.monitors = self, Monitors()
        self.num_envs, self.all = len(source), range(len(source))
        self._hooks, self._for_sb3 = hooks, hooks is Sb3Hooks
        self._resets_at_once = AUTORESET_MODES[options.autoreset] is gym.vector.AutoresetMode.SAME_STEP
        self._unreset = True
        self._ready: list[tuple[Any, np.ndarray]] = []  # first-ready results that have arrived
        self._shares: list[Share] = []
        shares, specs, classes = self._shares, _added_specs(), _pickling.main_classes()

        def relocate(lost: str) -> str:
            return _placement.relocate(lost, [share.node for share in shares])

        try:
            for node, envs in _placement.share_out(len(source), nodes):
                opening = cloudpickle.dumps((_part_of(source, envs), options, start, hooks, specs, classes))
                shares.append(Share(envs, node, opening, relocate if options.on_failure == "restart" else None))
            backends, observation_spaces, action_spaces = zip(*self._collect(shares), strict=True)
        except BaseException:
            self.close(0)
            raise
        self.backend = "native" if set(backends) == {"native"} else "python"
        self.observation_space, self.action_space = observation_spaces[0], action_spaces[0]
        self._actions = Actions(self.action_space)
        self._leaves = [leaf for leaf in _spaces.leaves_of(self.observation_space) if leaf.kind]

    def _live_shares(self) -> list[Share]:
        if not self._shares:
            raise Error("the pool is closed")
        return self._shares

    @staticmethod
    def _collect(shares: Iterable[Share]) -> list[Any]:
        """One answer from each. The first error is raised when all are in."""
        answers, errors = [], []
        for share in shares:
            try:
                answers.append(share.collect())
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return answers

    def _arrived(self, timeout: float | None) -> bool:
        refs = [share.calls[0][0] for share in self._live_shares()]
        return timeout is None or not ray.wait(refs, num_returns=len(refs), timeout=timeout)[1]

    def _split(self, envs: Sequence[int]) -> list[tuple[Share, list[int], list[int]]]:
        """For each share: its places in `envs`, and its own numbers for those envs."""
        places = ([i for i, env in enumerate(envs) if env in share.envs] for share in self._live_shares())
        return [(s, p, [envs[i] - s.envs.start for i in p]) for s, p in zip(self._shares, places, strict=True)]

    def _ask(self, envs: Sequence[int], message: Callable[[list[int], list[int]], Request]) -> list[Any]:
        """message(places, own numbers) goes to each share that has any of `envs`. Returns an answer an env."""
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
        answers = self._ask(envs, lambda places, own: ("on_pool", "call", [requests[i] for i in places], own))
        for share, places, own in self._split(envs):
            for request, env in zip((requests[i] for i in places), own, strict=True):
                if request[0].startswith("set_"):
                    share.replays[env, request[0], request[1]] = ("on_pool", "call", [request], [env])
        return answers

    def call_all(self, request: Request) -> list[Any]:
        return self.call([request] * self.num_envs, self.all)

    def get_parameters(self, envs: Sequence[int]) -> list[dict[str, Any]]:
        return self._ask(envs, lambda _, own: ("on_handle", "get_parameters", own))

    def set_parameters(self, envs: Sequence[int], values: list[dict[str, Any]], _only_check: bool) -> None:
        def message(only_check: bool, places: list[int], own: list[int]) -> Request:
            return "on_handle", "set_parameters", own, [values[i] for i in places], only_check

        for only_check in (True, False):  # so that a refusal by one node changes no other
            self._ask(envs, functools.partial(message, only_check))
        for share, places, own in self._split(envs):
            for place, env in zip(places, own, strict=True):
                for name, value in values[place].items():
                    share.replays[env, name] = ("on_handle", "set_parameters", [env], [{name: value}], False)

    def set_monitors(self, settings: Sequence[MonitorSettings | None]) -> None:
        self.monitors.settings = settings
        for share in self._shares:
            share.replays["monitors"] = ("on_pool", "set_monitors", settings[share.envs.start : share.envs.stop])
            share.post(*share.replays["monitors"])
        self._collect(self._shares)

    def snapshot(self, *_: Any) -> NoReturn:
        raise Error("a pool on a Ray cluster has no snapshots; they are for a pool on one machine")

    restore = snapshot

    def send_resets(self, envs: Sequence[int], requests: list[Request]) -> None:
        self.drain()
        for request in requests if self.backend == "native" else ():
            if request[0] is not None:
                gym.utils.seeding.np_random(request[0])  # its error, before any node resets
        self._reset = self._split(envs)
        for share, places, own in self._reset:
            share.post("reset", own, [requests[i] for i in places], self._for_sb3)

    def _after_reset(self) -> tuple[Any, Sequence[Any]]:
        seen, infos = zip(*self._collect(self._shares), strict=True)
        self._unreset = False
        for (share, _, own), observations in zip(self._reset, seen, strict=True):
            share.note(self._leaves, slice(None), observations, share.ended_except(own))
        return _merge.observations(self.observation_space, seen), infos

    def gymnasium_reset(self, timeout: float | None, _views: bool) -> Any:
        if not self._arrived(timeout):
            return None
        observations, infos = self._after_reset()
        return observations, _merge.infos(infos, [len(share.envs) for share in self._shares])

    def sb3_reset(self) -> tuple[Any, Any]:
        observations, infos = self._after_reset()
        return observations, tuple(itertools.chain(*infos))

    def send_rows(self, _actions: Any, _envs: Any) -> bool:
        return False

    def send_actions(self, actions: Any, envs: list[int] | None, split: Callable[[Any], Iterable]) -> None:
        targets = self.all if envs is None else envs
        native = self.backend == "native"
        if self._unreset and native:
            self._hooks.raise_reset_needed(0)
        if not self._actions.are_valid_rows(actions, len(targets)):
            actions = self._actions.each(actions, targets, split, native)
        if envs is None:
            self.drain()
            for share in self._shares:
                share.post("step", actions[share.envs.start : share.envs.stop], self._for_sb3)
            return
        pending = self._pending_envs()
        for env in envs:
            if env in pending:
                raise ValueError(f"env {env} has a step pending, or is named twice; recv() its result first")
            pending.add(env)
        for share, places, own in self._split(envs):
            if own:
                share.post(
                    "exchange",
                    actions[places] if isinstance(actions, np.ndarray) else [actions[i] for i in places],
                    own,
                )
                share.stepping.update(own)

    def _note_step(self, share: Share, envs: Any, results: tuple[Any, ...]) -> None:
        share.note(self._leaves, envs, results[0], not self._resets_at_once and results[2] | results[3])

    def _lockstep(self) -> list[Any]:
        steps = self._collect(self._live_shares())
        for share, results in zip(self._shares, steps, strict=True):
            self._note_step(share, slice(None), results)
        return steps

    def gymnasium_step(self, timeout: float | None, _views: bool) -> Any:
        return _merge.gymnasium_steps(self.observation_space, self._lockstep()) if self._arrived(timeout) else None

    def sb3_step(self) -> tuple[Any, ...]:
        seen, rewards, dones, infos, resets = zip(*self._lockstep(), strict=True)
        moved = {
            s.envs[env]: info for s, own in zip(self._shares, resets, strict=True) for env, info in (own or {}).items()
        }
        observations = _merge.observations(self.observation_space, seen)
        return (
            observations,
            np.concatenate(rewards),
            np.concatenate(dones),
            tuple(itertools.chain(*infos)),
            moved or None,
        )

    def _receive_one(self, share: Share) -> None:
        try:
            answer = share.collect()
        except Exception:
            # The node does not say which results went with the error, so its other steps are dropped too.
            share.stepping.clear()
            with contextlib.suppress(Exception):
                share.post("on_handle", "drain")
                while share.calls:
                    share.collect()
            raise
        if answer:
            results, own = answer
            share.stepping.difference_update(own.tolist())
            self._note_step(share, own, results)
            self._ready.append((results, own + share.envs.start))

    def _receive_all(self, share: Share) -> None:
        """Takes the answers that are due, so that the next one is that of the next message."""
        while share.calls:
            if share.calls[0][1][0] == "exchange":
                self._receive_one(share)
            else:
                with contextlib.suppress(Exception):  # of a call that was interrupted or timed out
                    share.collect()

    def receive(self, min_envs: int, _timeout: None) -> tuple[Any, np.ndarray]:
        if min_envs > self.pending():
            raise ValueError(
                f"min_envs is {min_envs}, and only {self.pending()} envs have a step pending; send() first"
            )
        enough = False
        while not enough:
            for share in self._shares:
                if share.stepping and not share.calls:
                    share.post("exchange", None, [])
            due = {share.calls[0][0]: share for share in self._shares if share.calls}
            enough = sum(len(ids) for _, ids in self._ready) >= min_envs
            # Whatever else has arrived comes along, so that no node starves.
            count, timeout = (len(due), 0) if enough else (1, None)
            for ref in ray.wait(list(due), num_returns=count, timeout=timeout)[0] if due else ():
                self._receive_one(due[ref])
        (steps, ids), self._ready = zip(*self._ready, strict=True), []
        return _merge.gymnasium_steps(self.observation_space, steps), np.concatenate(ids)

    def _pending_envs(self) -> set[int]:
        stepping = {share.envs[env] for share in self._shares for env in share.stepping}
        return stepping.union(*(ids.tolist() for _, ids in self._ready))

    def pending(self) -> int:
        return len(self._pending_envs())

    def drain(self) -> None:
        for share in self._live_shares():
            self._receive_all(share)
            if share.stepping:
                share.stepping.clear()
                share.post("on_handle", "drain")
                share.collect()
        self._ready = []

    def stats(self) -> dict[str, Any]:
        for share in self._live_shares():
            self._receive_all(share)
            share.post("on_handle", "stats")
        each = self._collect(self._shares)
        return _merge.stats(each, [share.envs.start for share in self._shares], [s.node for s in self._shares])

    def processes(self) -> list[Any]:
        return []

    def close(self, grace: float | None = None) -> None:
        shares, self._shares = self._shares, []
        if shares and ray.is_initialized():
            closing = [share.begin_close(grace) for share in shares]
            ray.wait(closing, num_returns=len(closing), timeout=3 + (8 if grace is None else grace))
            for share in shares:
                share.kill()

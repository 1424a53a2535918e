"""The Python side of a worker: it builds, answers for and closes the envs that the C++ loop steps."""

import collections
import contextlib
import dataclasses
import functools
import math
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from envring._core import Backend, Call, Verdict
from envring._envs import calls, catalogue, copies, drawing, explaining, fusing, packing, states
from envring._server import keeper, libraries, rebuilding, rehearsal, sealing, twin
from envring._server.child import Child
from envring._shared import agents, errors, pickling, spaces
from envring._shared.source import Source, make_env


@dataclasses.dataclass
class Report:
    """What a build found. C++ turns it into a Built message."""

    verdict: int = Verdict.Ready
    packable: bool = False
    label: str = ""
    refusal: str = ""
    reason: str = ""
    surprising: bool = False
    preload: Sequence[str] = ()
    value: Any = None
    observation: Sequence[spaces.Leaf] = ()
    action: spaces.Leaf | None = None
    pickled_paths: bytes = b""


class Host:
    Refusal = keeper.Refusal

    def __init__(self, source: Source | BaseException | None, child: Child, imports: libraries.Watch) -> None:
        """`source` is the envs' functions, the error from loading them, or None if Build messages name the envs."""
        self._source, self._child, self._imports = source, child, imports
        self._settings: dict[type, set[int]] = collections.defaultdict(set)  # process_settings() after each env
        self._envs: dict[int, gym.Env] = {}
        self._twin: twin.Twin | None = None
        self._building = 0
        self._spill = -1
        self._fuser, self._seal = fusing.Fuser(wanted=True), sealing.Seal()
        self._keeper = keeper.Keeper()
        self.pending = self._keeper.pending

    def build(
        self, begin: int, end: int, num_envs: int, backend: int, looks: bool, rebuilt: bool, recipe: Any
    ) -> Report:
        if isinstance(self._source, BaseException):
            raise self._source
        self._fuser.wanted = backend != Backend.Python
        source = self._source = self._source or _source_of(recipe, num_envs)
        with rebuilding.keeping_monitor_files() if rebuilt else contextlib.nullcontext():
            for index in range(begin, end):
                watched = index == 0 and self._child.start.rehearses and not rebuilt
                with rehearsal.watching() if watched else contextlib.nullcontext():
                    self._envs[index] = self._make(source, index)
            first = self._envs[begin]
            report = Report(label=first.spec.id if first.spec else type(first.unwrapped).__name__)
            if looks:
                self._try_native(source, report)
        self._child.stand_for(min(self._envs))
        if report.verdict == Verdict.Ready:
            self._describe_envs(first, report, with_spaces=begin == 0)
            self._fuse(range(begin, end), report, insist=backend == Backend.Native and not rebuilt)
        return report

    def _make(self, source: Source, index: int) -> gym.Env:
        self._building = index
        self._child.stand_for(index)
        env = agents.of_one_agent(source[index]())
        if not isinstance(env, gym.Env) and "stable_baselines3" in sys.modules:
            from stable_baselines3.common.vec_env.patch_gym import _patch_env

            env = _patch_env(env)  # converts an env of the old Gym
        if not isinstance(env, gym.Env):
            raise TypeError(f"`env_fns[{index}]` must return a gymnasium.Env, got {type(env)}")
        self._settings[type(env.unwrapped)].add(packing.process_settings(env))
        return env

    def _need_own_processes(self) -> bool:
        return any(len(settings) > 1 for settings in self._settings.values())

    def _make_for_twin(self, source: Source, index: int) -> gym.Env:
        env = self._make(source, index)
        if self._need_own_processes():
            env.close()
            raise twin.StaysInPython(f"making env {index} changes its class or its module")
        return env

    def _try_native(self, source: Source, report: Report) -> None:
        candidate = twin.Twin(self._envs[0])
        try:
            if self._child.start.shapes_workers and catalogue.native_id(self._envs[0].unwrapped) == catalogue.TABLE:
                raise twin.StaysInPython("`workers` or `max_worker_memory` asks for worker processes")
            report.value = candidate.make_recipe(source, functools.partial(self._make_for_twin, source))
        except twin.StaysInPython as refusal:
            candidate.close_others()
            report.refusal = str(refusal)
            report.verdict = Verdict.Again if candidate.has_touched_envs else Verdict.Ready
        else:
            report.verdict, self._twin = Verdict.GoNative, candidate

    def _fuse(self, envs: range, report: Report, insist: bool) -> None:
        why = fusing.worst([self._fuser.fuse(index, self._envs[index]) for index in envs])
        for index in envs:
            self._keeper.meet(self._envs[index], index)
        if why:
            if insist:
                raise errors.NotNative.because(str(why))
            report.reason, report.surprising = str(why), why.surprising
        self._seal.narrow(why is None)
        report.value = {"id": states.name_of(self._envs[envs.start])}

    def _describe_envs(self, first: gym.Env, report: Report, with_spaces: bool) -> None:
        envs = self._envs.values()
        distinct = len({id(env.unwrapped) for env in envs}) == len(envs)
        # A restart costs all of a worker's envs their episodes, and a user's code is the likeliest to raise. So with
        # restarts, the user's code is not read to see whether its envs may share a worker.
        reads = self._fuser.wanted and not self._child.start.restarts
        safe = all(packing.is_packable(env, reads) for env in envs)
        report.packable = distinct and safe and not self._need_own_processes()
        if with_spaces:
            report.preload = self._imports.imported_since()
            report.observation = spaces.leaves_of(first.observation_space)
            report.action = spaces.Leaf(first.action_space)
            report.pickled_paths = pickling.to_trainer.dumps([leaf.path for leaf in report.observation])

    def bind(self, pickled_paths: bytes, spill: int) -> tuple[int, list[gym.Env], list[tuple[Any, ...]]]:
        self._spill = spill
        if self._twin is not None:
            self._twin.spill = spill
            return 0, [], []
        return min(self._envs), list(self._envs.values()), pickling.loads(pickled_paths)

    @staticmethod
    def reset(env: gym.Env, seed: Any, options: Any, always_options: bool = False, others: Any = None) -> Any:
        if isinstance(seed, np.ndarray) and seed.dtype == np.uint32:  # a C++ trainer's large seed
            seed = int.from_bytes(seed.tobytes(), "little")
        if options is None and not always_options:
            return env.reset(seed=seed, **others or {})
        return env.reset(seed=seed, options=options, **others or {})

    @staticmethod
    def reward_as_number(reward: Any) -> float:
        """The reward as a float or NaN, for episode statistics. The trainer gets and checks the original."""
        try:
            return float(reward.item() if getattr(reward, "shape", ()) else reward)
        except Exception:
            return math.nan

    @staticmethod
    def refuse_flag(name: str, value: Any) -> NoReturn:
        raise ValueError(f"the env's `{name}` must be one bool, and it is {errors.describe_value(value)}")

    def call(self, index: int, number: int, *arguments: Any) -> Any:
        if self._twin is not None:
            return self._twin.call(number, *arguments)
        env, kept = self._envs[index], self._keeper
        self._seal.before_call((number, *arguments), env, self._envs.values())
        if number in (Call.Save, Call.Load):
            with keeper.refusing():
                if number == Call.Save:
                    return kept.save(index, self._seal.holds, *arguments)
                warnings = kept.load(env, index, *arguments)
            self._seal.narrow(fusing.worst([self._fuser.fuse(index, env)]) is None)
            return warnings
        about_parameters: dict[int, Callable[..., Any]] = {
            Call.Parameters: kept.parameters,
            Call.CheckParameters: kept.check,
            Call.ScheduleParameters: kept.schedule,
        }
        if number in about_parameters:
            with keeper.refusing():
                if why := fusing.worst([self._fuser.fuse(index, env)]):
                    raise why
                return about_parameters[number](env, index, *(() if number == Call.Parameters else arguments))
        others: dict[int, Callable[..., Any]] = {
            Call.FindSharedData: lambda: packing.shared_data(self._envs) if index == min(self._envs) else None,
            Call.Draw: functools.partial(drawing.draw_into, env, self._spill),
            Call.Explain: lambda: explaining.rows_of(env, self._fuser.fuse(index, env)),
            Call.Adopt: functools.partial(self._adopt, env, index),
            Call.Resume: functools.partial(states.resume, env),
        }
        if number in others:
            return others[number](*arguments)
        with kept.yielding(env, index) if index in self.pending else contextlib.nullcontext():
            return calls.answer(env, (number, *arguments))

    def _adopt(self, env: gym.Env, index: int, settings: bytes | None, edits: states.Edits) -> None:
        """Gives a new Python env the settings and edits of the native env that it replaces, but not its state."""
        if settings is not None:
            copies.unpack_into(env, settings)
            self._keeper.meet(env, index)
        states.edit(env, edits)

    def apply_pending(self, index: int) -> None:
        self._keeper.apply(self._envs[index], index)

    def describe(self, error: BaseException, index: int | None, what: str) -> tuple[str, bytes]:
        who = "the Python copy of a native env" if self._twin else f"env {self._building if index is None else index}"
        return errors.pack(error, f"{who} in {what}")

    def close(self) -> None:
        if self._twin is not None:
            self._twin.close_others()
        for index, env in self._envs.items():
            try:
                env.close()
            except BaseException:
                print(f"envring: env {index} raised in close():", file=sys.stderr)
                traceback.print_exc()


def _source_of(recipe: dict[str, Any], num_envs: int) -> Source:
    env_id, kwargs = recipe["id"], recipe["kwargs"] or {}
    if isinstance(kwargs, list):
        return Source([functools.partial(make_env, env_id, own) for own in kwargs])
    return Source([functools.partial(make_env, env_id, kwargs)] * num_envs, uniform=True)

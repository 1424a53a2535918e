"""The Python side of a worker: it builds, answers for and closes the envs that the C++ loop steps."""

import contextlib
import dataclasses
import functools
import math
import pickle
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from envring._core import Backend, Call, Verdict
from envring._envs import calls, catalogue, copies, drawing, explaining, fusing, packing, states
from envring._server import keeper, libraries, rebuilding, sealing, twin
from envring._server.child import Child
from envring._shared import agents, errors, memory, pickling, spaces
from envring._shared.source import Source, make_env

_LACKS_CONTEXT = (
    "\nThis worker is a fork of a trainer that has a CUDA or OpenGL context, and so may be unable to use either. If "
    'the env needs one, ask for the start method "forkserver".'
)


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
    origin: bytes = b""


class Host:
    Refusal = keeper.Refusal

    def __init__(
        self,
        source: Source | BaseException | None,
        child: Child,
        imports: libraries.Watch,
        report_making: Callable[[bool], None],
    ) -> None:
        """`source` is the envs' functions, the error from loading them, or None if Build messages name the envs.

        `report_making` sends the server a Making message.
        """
        self._source, self._child, self._imports, self._report_making = source, child, imports, report_making
        self._packing = packing.Packing()
        self._envs: dict[int, gym.Env] = {}
        self._twin: twin.Twin | None = None
        self._building = self._num_envs = 0
        self._spill = -1
        self._fuser, self._seal = fusing.Fuser(wanted=True), sealing.Seal()
        self._keeper = keeper.Keeper()
        self.pending = self._keeper.pending

    def build(
        self, begin: int, end: int, num_envs: int, backend: int, looks: bool, rebuilt: bool, recipe: Any
    ) -> Report:
        if isinstance(self._source, BaseException):
            raise self._source
        self._fuser.wanted, self._num_envs = backend != Backend.Python, num_envs
        source = self._source = self._source or _source_of(recipe, num_envs)
        with rebuilding.keeping_monitor_files() if rebuilt else contextlib.nullcontext():
            forecast = memory.Forecast(end - begin if rebuilt else num_envs)
            for index in range(begin, end):
                self._envs[index] = self._make(source, index)
                self._packing.look_at(self._envs[index])
                forecast.count_one()
            first = self._envs[begin]
            report = Report(label=calls.label_of(first))
            if begin == 0 and self._child.outlives_trainer:
                report.origin = pickle.dumps(self._child.start.origin.with_files(list(calls.layers(first))))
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
        if index == 0:
            self._report_making(False)
        env = agents.of_one_agent(self._packing.run(source[index]))
        if index == 0:
            self._report_making(True)
        if self._child.start.converts_old_gym and not isinstance(env, gym.Env):
            from stable_baselines3.common.vec_env.patch_gym import _patch_env

            return _patch_env(env)
        return agents.with_env_methods(env, index)

    def _refuse_changes(self, env: gym.Env, index: int) -> None:
        if self._packing.has_changed_a_library(env):
            raise twin.StaysInPython(f"making env {index} changes its class or its module")
        if self._packing.needs_own_process:
            raise twin.StaysInPython(f"the function of env {index} may use or change the state of its process")

    def _make_for_twin(self, source: Source, index: int) -> gym.Env:
        env = self._make(source, index)
        try:
            self._refuse_changes(env, index)
        except twin.StaysInPython:
            env.close()
            raise
        return env

    def _try_native(self, source: Source, report: Report) -> None:
        candidate = twin.Twin(first := self._envs[0])
        try:
            if len(source) > 1:
                self._refuse_changes(first, 0)
            if self._child.start.shapes_workers and catalogue.native_id(calls.core_of(first)) == catalogue.TABLE:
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
        report.packable = self._packing.allows_sharing()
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
        if len(self._envs) > 1 and not self._child.start.shapes_workers:
            packing.refuse_code(env, (number, *arguments), self._num_envs)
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
        text, packed = errors.pack(error, f"{who} in {what}")
        return text + _LACKS_CONTEXT * self._child.lacks_context, packed

    def close(self, announce: Callable[[int], None]) -> None:
        """`announce` gets the number of each env, just before that env is closed."""
        if self._twin is not None:
            self._twin.close_others()
        for index, env in self._envs.items():
            try:
                announce(index)
                env.close()
            except BaseException:
                print(f"envring: env {index} raised in close():", file=sys.stderr)
                traceback.print_exc()


def _source_of(recipe: dict[str, Any], num_envs: int) -> Source:
    env_id, kwargs = recipe["id"], recipe["kwargs"] or {}
    if isinstance(kwargs, list):
        return Source([functools.partial(make_env, env_id, own) for own in kwargs])
    return Source([functools.partial(make_env, env_id, kwargs)] * num_envs, uniform=True)

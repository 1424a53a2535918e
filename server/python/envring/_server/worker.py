"""The Python side of a worker: it builds, answers for and closes the envs that the C++ loop steps."""

import contextlib
import dataclasses
import functools
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from envring._core import Backend
from envring._envs import calls
from envring._envs.families import registry
from envring._envs.graphics import devices, drawing
from envring._envs.host import Host
from envring._envs.monitor_logs import MONITOR
from envring._envs.saving import named_state, streams
from envring._envs.saving.errors import Unsaveable
from envring._envs.sharing import packing
from envring._envs.stack import fusing
from envring._envs.stack.layers import core_of, label_of, layers
from envring._envs.stack.recognition import StaysInPython, full_name
from envring._server import libraries, rebuilding, sealing, swapping
from envring._server.change_recorder import ChangeRecorder
from envring._server.child import Child
from envring._server.threads import Threads
from envring._shared import agents, errors, memory, pickling, spaces
from envring._shared.foreign import envs as foreign
from envring._shared.source import EnvFn, Source, make_env

_LACKS_CONTEXT = (
    "\nThis worker is a fork of a trainer that has a CUDA or OpenGL context, and so may be unable to use either. If "
    'the env needs one, ask for the start method "forkserver".'
)


class Refusal(Exception):
    """Fails a call as a native worker would. With `bad_input`, the trainer gets a ValueError."""

    def __init__(self, text: str, bad_input: bool) -> None:
        super().__init__(text)
        self.bad_input = bad_input


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Unsaveable as error:
        raise Refusal(error.explained(), False) from None
    except (ValueError, TypeError, errors.Error) as error:
        raise Refusal(str(error), isinstance(error, ValueError | TypeError)) from None


@dataclasses.dataclass
class Order:
    """A Build message."""

    begin: int
    end: int
    num_envs: int
    backend: int
    looks: bool
    rebuilt: bool
    recipe: Any
    keeps_changes: bool
    has_a_memory_limit: bool
    is_alone: bool


@dataclasses.dataclass
class Report:
    """What a build found. C++ turns it into a Built message."""

    packable: bool = False
    label: str = ""
    reason: str = ""
    surprising: bool = False
    preload: Sequence[str] = ()
    value: Any = None
    observation: Sequence[spaces.Leaf] = ()
    action: spaces.Leaf | None = None
    pickled_paths: bytes = b""
    origin: bytes = b""


class Worker:
    new_order, refusal = Order, Refusal  # for the C++ loop

    def __init__(
        self,
        source: Source | BaseException | None,
        child: Child,
        imports: libraries.Watch | None,
        report_making: Callable[[bool], None],
    ) -> None:
        """`source` is the envs' functions, the error from loading them, or None if Build messages name the envs.

        `report_making` sends the server a Making message.
        """
        self._source, self._child, self._imports, self._report_making = source, child, imports, report_making
        self._packing = packing.Packing(watches=False)  # until the first Build
        self._building = self._num_envs = 0
        self._spill, self._hands_over = -1, False
        self._host, self._seal = Host(fuses=True), sealing.Seal()
        self._recorder: ChangeRecorder | None = None
        self._swapper, self._first = swapping.Swapper(self._host), 0
        # The C++ loop reads these.
        self._objects: list[gym.Env | None] = []
        self.guests = self._swapper.guests
        self.threads: Threads | None = None
        self.pending = self._host.pending
        self.changes: dict[str, bytes | None] = {}

    @property
    def _prototype(self) -> gym.Env | None:
        return self.threads.prototype if self.threads else None

    def build(self, order: Order) -> Report:
        if isinstance(self._source, BaseException):
            raise self._source
        if not self._num_envs:
            self._packing = packing.Packing(watches=not order.is_alone)
        host, report = self._host, Report()
        host.fuser.wanted, self._num_envs = order.backend != Backend.Python, order.num_envs
        devices.place_worker(min(host.envs, default=order.begin), order.num_envs)
        source = self._source = self._source or _source_of(order.recipe, order.num_envs)
        with rebuilding.keeping_monitor_files() if order.rebuilt else contextlib.nullcontext():
            forecast = memory.Forecast(order.end - order.begin if order.rebuilt else order.num_envs)
            for index in range(order.begin, order.end):
                if self._prototype is not None:
                    break
                host.envs[index] = self._make(source, index)
                self._packing.look_at(host.envs[index])
                forecast.count_one()
                if index == 0 and order.looks:
                    self._try_threads(source, order.rebuilt)
        self._child.stand_for(min(host.envs, default=0))
        self._describe_envs(host.envs.get(order.begin, self._prototype), report, with_spaces=order.begin == 0)
        self._take_in(order, report)
        return report

    def _try_threads(self, source: Source, insists: bool) -> None:
        host = self._host
        try:
            if why := fusing.worst([host.look_at(0)]):
                raise why
            if not self._packing.allows_sharing():
                raise StaysInPython("its function may use or change the state of its process")
            self.threads = Threads(host, host.envs[0], source, self.guests)
        except StaysInPython as why:
            if insists:
                raise errors.Error(f"the rebuilt envs differ from the first ones: {why}") from None
        if self._prototype is not None:
            del host.envs[0]

    def _make(self, source: Source, index: int) -> gym.Env:
        self._building = index
        self._child.stand_for(index)
        if index == 0:
            self._report_making(False)
        env = self._run(source[index])
        if index == 0:
            self._report_making(True)
        return agents.with_env_methods(env, f"`env_fns[{index}]`")

    def _run(self, env_fn: EnvFn) -> gym.Env:
        env = agents.of_one_agent(self._packing.run(env_fn))
        if self._child.start.converts_old_gym and not isinstance(env, gym.Env):
            from stable_baselines3.common.vec_env.patch_gym import _patch_env

            return _patch_env(env)
        return foreign.translated(env)

    def _take_in(self, order: Order, report: Report) -> None:
        host = self._host
        new = [index for index in host.envs if index >= order.begin]
        why = fusing.worst(list(map(host.look_at, new)))
        if why and order.backend == Backend.Native and not order.rebuilt:
            raise errors.NotNative.because(str(why))
        if why:
            report.reason, report.surprising = str(why), why.surprising
        # Only the list of what may share a process shows that no code of the user's is left behind to run.
        self._seal.narrow(why is None and report.packable and self.threads is None)
        if order.keeps_changes:
            self._recorder = self._recorder or ChangeRecorder(host, self.changes)
        self._hands_over = order.has_a_memory_limit
        for index in new:
            self._hold(index, host.envs[index])

    def _hold(self, index: int, env: gym.Env) -> None:
        *wrappers, core = layers(env)
        if isinstance(core, foreign.ForeignEnv):  # the step loop copies at once, and a Monitor keeps nothing
            core.copies = any(full_name(type(wrapper)) != MONITOR for wrapper in wrappers)
        self._host.hold(index, env)
        if self._recorder and self._hands_over:
            self._recorder.prepare_to_hand_over(index)

    def _describe_envs(self, first: Any, report: Report, with_spaces: bool) -> None:
        report.label, report.packable = label_of(first), self._packing.allows_sharing()
        has_copies = self._prototype is not None
        report.value = {"id": named_state.name_of(first), "threads": bool(self.threads), "are_copies": has_copies}
        if not with_spaces:
            return
        report.preload = self._imports.imported_since() if self._imports else []
        report.observation = spaces.leaves_of(first.observation_space)
        report.action = spaces.Leaf(first.action_space)
        report.pickled_paths = pickling.to_trainer.dumps([leaf.path for leaf in report.observation])
        if self._child.outlives_trainer:
            files = [path for family in registry.FAMILIES for path in family.files_of(core_of(first))]
            files += core.envring_ask("files") if isinstance(core := core_of(first), foreign.ForeignEnv) else []
            report.origin = pickle.dumps(self._child.start.origin.with_files(list(layers(first)), files))

    def bind(self, pickled_paths: bytes, spill: int) -> tuple[int, list[gym.Env | None], list[tuple[Any, ...]]]:
        self._spill, envs = spill, self._host.envs
        self._first, self._objects = min(envs, default=0), [*envs.values()] or [None] * self._num_envs
        return self._first, self._objects, pickling.loads(pickled_paths)

    # From here to swap_for_episode(), it is a swapping.Home.
    def first_function(self, index: int) -> EnvFn:
        assert isinstance(self._source, Source)
        return self._source[index]

    def make_again(self, index: int, env_fn: EnvFn) -> gym.Env:
        self._packing.start_again()
        self._packing.look_at(env := agents.with_env_methods(self._run(env_fn), "the env function"))
        return env

    def why_not_packed(self) -> str | None:
        was_chosen = self._child.start.shapes_workers and self.threads is None
        if len(self._objects) == 1 or was_chosen or self._packing.allows_sharing():
            return None
        return (
            "these envs share processes, since they ran only a library's code, and the new one may have global state. "
            f'Make the pool with backend="python" and workers={self._num_envs}, or from one of your own envs.'
        )

    def put(self, index: int, env: gym.Env) -> None:
        self._hold(index, env)
        self._host.look_at(index)
        self._objects[index - self._first] = env

    def drop(self, index: int) -> gym.Env:
        self._packing.start_again()
        if self._recorder:
            self._recorder.drop(index)
        return self._host.drop(index)

    def swap_for_episode(self, index: int, *arguments: Any) -> None:
        self._seal.before_call(calls.Rebuild(None), self._host.envs[index], self._host.envs.values())
        self._swapper.before_reset(self, index, calls.Reset(*arguments or [None]).env_fn)

    @staticmethod
    def reset(env: gym.Env, *arguments: Any) -> Any:
        seed, options, passes_none, keywords, _ = calls.Reset(*arguments)
        if isinstance(seed, np.ndarray) and seed.dtype == np.uint32:  # a C++ trainer's large seed
            seed = int.from_bytes(seed.tobytes(), "little")
        if options is None and not passes_none:
            return env.reset(seed=seed, **keywords or {})
        return env.reset(seed=seed, options=options, **keywords or {})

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
        if is_in_episode := number == calls.InEpisode.call:
            number, arguments = arguments[0], arguments[1:]
        host, request = self._host, calls.Request.decoded(number, arguments)
        if isinstance(request, calls.History):
            return self._swapper.history_of(index)
        if isinstance(request, calls.FindSharedData):
            return packing.shared_data(host.envs) if index == min(host.envs, default=None) else None
        if self.threads and index not in host.envs:
            return self.threads.answer_without_objects(index, request)
        if len(self._objects) > 1 and not self._child.start.shapes_workers:
            packing.refuse_code(host.envs[index], request, self._num_envs)
        self._seal.before_call(request, host.envs[index], host.envs.values())
        if isinstance(request, calls.Rebuild):
            return self._swapper.rebuild(self, index, request.env_fn, request.is_repeated)
        self._swapper.before_call(self, index, is_in_episode or isinstance(request, calls.HandOver))
        if self.threads:
            self.threads.note(request)
        # A new worker has the pool's own env, so what is done to a guest is not for it.
        recorder = None if index in self.guests else self._recorder
        match request:
            case calls.GetAttr():
                return request.answer(host.envs[index])
            case calls.Save() | calls.Load() | calls.Parameters() | calls.CheckParameters():
                with _refusing():
                    return self._answer_about_state(index, request)
            case calls.ToSaver():
                return request.answer_with(host.saver_of(index))
            case calls.ScheduleParameters():
                return host.schedule(index, request.values)
            case calls.Draw():
                return drawing.draw_into(host.envs[index], self._spill, request)
            case calls.Explain():
                return (self.threads or host).explain(index)
            case calls.HandOver():
                return recorder.hand_over(index) if recorder else None
            case calls.ApplyChange() if recorder:
                return recorder.apply(index, request.change, self._swapper.note)
        with recorder.recording(index, request) if recorder else contextlib.nullcontext():
            answer = request.answer(host.envs[index])
        if not is_in_episode:
            self._swapper.note(index, request)
        return answer

    def _answer_about_state(self, index: int, request: calls.Request) -> Any:
        host = self._host
        match request:
            case calls.Save():
                return host.save(index, request.rows, request.only_to_undo, self._seal.holds)
            case calls.Load():
                # A new worker goes on with its own global generators, or each would draw the same episodes.
                own = streams.save() if request.is_repeated else None
                warnings = host.load(index, request.saved)
                if own is not None:
                    streams.load(own)
                self._seal.narrow(fusing.worst([host.look_at(index)]) is None)
                return warnings
            case calls.CheckParameters():
                return host.parameters(index).check(request.values)
        return host.parameters(index).values()

    def apply_pending(self, index: int) -> None:
        self._host.before_reset(index)

    def describe(self, error: BaseException, index: int | None, what: str) -> tuple[str, bytes]:
        text, packed = errors.pack(error, f"env {self._building if index is None else index} in {what}")
        return text + _LACKS_CONTEXT * self._child.lacks_context, packed

    def close(self, announce: Callable[[int], None]) -> None:
        """`announce` gets the number of each env, just before that env is closed."""
        for index, env in self._host.envs.items():
            announce(index)
            swapping.close(env, index)


def _source_of(recipe: dict[str, Any], num_envs: int) -> Source:
    env_id, kwargs = recipe["id"], recipe["kwargs"] or {}
    if isinstance(kwargs, list):
        return Source([functools.partial(make_env, env_id, own) for own in kwargs])
    return Source([functools.partial(make_env, env_id, kwargs)] * num_envs, uniform=True)

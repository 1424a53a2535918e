"""What a trainer can ask of an env besides a step. Each request's class has the name of its member of Call.

Those with no answer() of their own are answered by the Host or its worker.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import gymnasium as gym
from envring._core import Call
from envring._envs import monitor_logs, opaque
from envring._envs.saving.format import SavedEnv
from envring._envs.saving.launches import ForACheckpoint
from envring._envs.saving.making import Making
from envring._envs.saving.saver import Saver
from envring._envs.stack.layers import layers
from envring._shared.pickling import MAIN_NAMES
from envring._shared.tiles import Place
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

_BY_NUMBER: dict[int, type["Request"]] = {}


class Reset(NamedTuple):
    seed: Any
    options: Any = None
    passes_none: bool = False  # whether the env gets `options` even if that is None
    keywords: dict[str, Any] | None = None
    env_fn: Any = None  # makes an env for this episode alone. It travels as a pickle, and only if there is one.


class Request:
    call: ClassVar[int]
    has_run_a_method = False  # answer() sets it

    def __init_subclass__(cls) -> None:
        if cls.__name__ in Call.__members__:
            cls.call = Call[cls.__name__]
            _BY_NUMBER[cls.call] = cls

    def encoded(self) -> tuple[Any, ...]:
        """The form in which it travels: see Op::kCall in proto/layout.h."""
        return (self.call, *vars(self).values())

    @staticmethod
    def decoded(number: int, arguments: tuple[Any, ...]) -> "Request":
        if number not in _BY_NUMBER:
            raise ValueError(f"this worker does not take the call {Call(number).name}")
        return _BY_NUMBER[number](*arguments)

    def answer(self, env: gym.Env) -> Any:
        raise NotImplementedError

    def renders(self) -> bool:
        return False

    def setting(self) -> tuple[str, Any] | None:
        """The name and the value, if the request sets an attribute."""
        return None


def get_attr(env: gym.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)


@dataclasses.dataclass
class Render(Request):
    def answer(self, env: gym.Env) -> Any:
        return get_attr(env, "render")()

    def renders(self) -> bool:
        return True


@dataclasses.dataclass
class GetAttr(Request):
    name: str

    def answer(self, env: gym.Env) -> Any:
        return get_attr(env, self.name)


class GetGivenAttr(GetAttr):
    """Tianshou's."""

    def answer(self, env: gym.Env) -> Any:
        return getattr(opaque.given(env), self.name, None)


class HasAttr(GetAttr):
    def answer(self, env: gym.Env) -> bool:
        try:
            get_attr(env, self.name)
        except AttributeError:
            return False
        return True


@dataclasses.dataclass
class SetAttr(Request):
    name: str
    value: Any

    def setting(self) -> tuple[str, Any]:
        return self.name, self.value


class SetOuterAttr(SetAttr):
    """SB3's."""

    def answer(self, env: gym.Env) -> None:
        setattr(env, self.name, self.value)


class SetWrapperAttr(SetAttr):
    """Gymnasium's."""

    def answer(self, env: gym.Env) -> None:
        if hasattr(env, "set_wrapper_attr"):
            env.set_wrapper_attr(self.name, self.value)
        else:
            setattr(env, self.name, self.value)


class SetCoreAttr(SetAttr):
    """Tianshou's."""

    def answer(self, env: gym.Env) -> None:
        setattr(opaque.given(env).unwrapped, self.name, self.value)


@dataclasses.dataclass
class Method(Request):
    name: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def answer(self, env: gym.Env) -> Any:
        method, self.has_run_a_method = get_attr(env, self.name), True
        return method(*self.args, **self.kwargs)

    def renders(self) -> bool:
        return self.name == "render"

    def setting(self) -> tuple[str, Any] | None:
        if self.name not in ("set_wrapper_attr", "__setattr__"):
            return None
        given = {**dict(zip(("name", "value"), self.args, strict=False)), **self.kwargs}
        return str(given.get("name")), given.get("value")


class Invoke(Method):
    """Gymnasium's: the attribute, or its result if it can be called."""

    REFUSED = ("reset", "step", "close")

    def answer(self, env: gym.Env) -> Any:
        if self.name in self.REFUSED:
            raise ValueError(f"`call` cannot run {self.name}(); use the vector env's own {self.name}()")
        value = get_attr(env, self.name)
        self.has_run_a_method = callable(value)
        return value(*self.args, **self.kwargs) if callable(value) else value


@dataclasses.dataclass
class Seed(Request):
    """Tianshou's. The answer is `...` for an env with no seed() of its own, which must be reset next."""

    number: int | None

    def answer(self, env: gym.Env) -> Any:
        given = opaque.given(env)
        if hasattr(given, "seed"):
            return given.seed(self.number)
        given.action_space.seed(self.number)
        return ...


@dataclasses.dataclass
class IsWrapped(Request):
    """By name, since a class from the main module may be here twice: imported, and as a copy."""

    module: str
    name: str

    def answer(self, env: gym.Env) -> bool:
        modules = MAIN_NAMES if self.module in MAIN_NAMES else (self.module,)
        classes = (cls for layer in layers(env) if isinstance(layer, gym.Wrapper) for cls in type(layer).__mro__)
        return any(cls.__qualname__ == self.name and cls.__module__ in modules for cls in classes)


@dataclasses.dataclass
class CheckSpaces(Request):
    same: bool  # whether the bounds of the observations must be equal too
    observations: gym.Space
    actions: gym.Space

    def answer(self, env: gym.Env) -> tuple[bool, bool]:
        own = env.observation_space
        fits = self.observations == own if self.same else is_space_dtype_shape_equiv(self.observations, own)
        return bool(fits), bool(self.actions == env.action_space)


class ReadLogs(Request):
    def answer(self, env: gym.Env) -> list[monitor_logs.Log]:
        return monitor_logs.read(layers(env))


@dataclasses.dataclass
class WriteLogs(Request):
    logs: list[monitor_logs.Log]

    def answer(self, env: gym.Env) -> None:
        monitor_logs.write(layers(env), self.logs)


@dataclasses.dataclass
class Draw(Request):
    place: Place
    follow: bool  # whether the camera follows the robot


class Explain(Request):
    pass


class FindSharedData(Request):
    pass


@dataclasses.dataclass
class Save(Request):
    rows: SavedEnv  # the keys of server/worker/saved_rows.h
    only_to_undo: bool


@dataclasses.dataclass
class Load(Request):
    saved: SavedEnv
    is_repeated: bool = False  # for a new worker, from the record of changes


class ToSaver(Request):
    """One of the requests that a run with checkpoints makes."""

    def answer_with(self, saver: Saver) -> Any:
        raise NotImplementedError


@dataclasses.dataclass
class Describe(ToSaver):
    as_made: bool

    def answer_with(self, saver: Saver) -> Making:
        return saver.describe(self.as_made)


@dataclasses.dataclass
class SaveFor(ToSaver):
    purpose: ForACheckpoint | None

    def answer_with(self, saver: Saver) -> None:
        saver.purpose = self.purpose


@dataclasses.dataclass
class TryReading(ToSaver):
    pickled: bytes | None

    def answer_with(self, saver: Saver) -> None:
        if self.pickled is not None:
            saver.try_reading(self.pickled)


@dataclasses.dataclass
class Parameters(Request):
    nothing: None = None


@dataclasses.dataclass
class CheckParameters(Request):
    values: dict[str, Any]


@dataclasses.dataclass
class ScheduleParameters(Request):
    values: dict[str, Any]


@dataclasses.dataclass
class Rebuild(Request):
    env_fn: Any  # it travels as a pickle
    is_repeated: bool = False  # as in Load


@dataclasses.dataclass
class InEpisode(Request):
    """A request from within evaluate(). Any other first has the worker bring back the pool's own env."""

    request: Request

    def encoded(self) -> tuple[Any, ...]:
        return (self.call, *self.request.encoded())

    def renders(self) -> bool:
        return self.request.renders()


class History(Request):
    """The name of a method that a trainer has run on the env, or None, and whether the env was rebuilt."""


class Replay(Request):
    """See server/worker/recorded_envs.h, as for the next two."""


class HandOver(Request):
    pass


@dataclasses.dataclass
class ApplyChange(Request):
    change: bytes

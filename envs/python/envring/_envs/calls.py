"""What a trainer can ask of an env besides a step or a reset. A request is (a Call, *arguments)."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from envring._core import Call
from envring._envs import monitor_logs, opaque, teams
from envring._shared.pickling import MAIN_NAMES
from gymnasium.spaces.utils import is_space_dtype_shape_equiv

Request = tuple[Any, ...]

SETTERS = (Call.SetOuterAttr, Call.SetWrapperAttr, Call.SetCoreAttr)
_GETTERS = (Call.GetAttr, Call.GetGivenAttr, Call.Invoke)
_CONSTANT_PROPERTIES = {"observation_space", "action_space", "metadata", "render_mode", "spec"}


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """From the outermost wrapper to the env itself."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env


def core_of(env: gym.Env) -> Any:
    """As `env.unwrapped`, which an env with no base class lacks."""
    return list(layers(env))[-1]


def label_of(env: gym.Env) -> str:
    spec = getattr(core := core_of(env), "__dict__", {}).get("spec")
    return spec.id if isinstance(spec, gym.envs.registration.EnvSpec) else type(core).__name__


def get_attr(env: gym.Env, name: str) -> Any:
    return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)


def has_attr(env: gym.Env, name: str) -> bool:
    try:
        get_attr(env, name)
    except AttributeError:
        return False
    return True


def get_given_attr(env: gym.Env, name: str) -> Any:
    """Tianshou's, as are the next two."""
    return getattr(opaque.given(env), name, None)


def set_core_attr(env: gym.Env, name: str, value: Any) -> None:
    setattr(opaque.given(env).unwrapped, name, value)


def seed(env: gym.Env, number: int | None) -> Any:
    """Returns `...` for an env with no seed() of its own, which must be reset next."""
    given = opaque.given(env)
    if hasattr(given, "seed"):
        return given.seed(number)
    given.action_space.seed(number)
    return ...


def set_outer_attr(env: gym.Env, name: str, value: Any) -> None:
    setattr(env, name, value)


def set_wrapper_attr(env: gym.Env, name: str, value: Any) -> None:
    env.set_wrapper_attr(name, value) if hasattr(env, "set_wrapper_attr") else setattr(env, name, value)


def method(env: gym.Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return get_attr(env, name)(*args, **kwargs)


def invoke(env: gym.Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Gymnasium's: the attribute, or its result if it can be called."""
    if name in ("reset", "step", "close"):
        raise ValueError(f"`call` cannot run {name}(); use the vector env's own {name}()")
    value = get_attr(env, name)
    return value(*args, **kwargs) if callable(value) else value


def render(env: gym.Env) -> Any:
    return method(env, "render", (), {})


def is_wrapped(env: gym.Env, module: str, name: str) -> bool:
    """By name, since a class from the main module may be here twice: imported, and as a copy."""
    modules = MAIN_NAMES if module in MAIN_NAMES else (module,)
    classes = (cls for layer in layers(env) if isinstance(layer, gym.Wrapper) for cls in type(layer).__mro__)
    return any(cls.__qualname__ == name and cls.__module__ in modules for cls in classes)


def check_spaces(env: gym.Env, same: bool, observations: gym.Space, actions: gym.Space) -> tuple[bool, bool]:
    own = env.observation_space
    fits = observations == own if same else is_space_dtype_shape_equiv(observations, own)
    return bool(fits), bool(actions == env.action_space)


def bequeath(env: gym.Env) -> Any:
    """Its random streams. An Atari emulator has one of its own, which comes only with all its state."""
    core = core_of(env)
    if type(core) is teams.Team:
        return vars(core.parallel_env.unwrapped).get("np_random")
    if not isinstance(core, gym.Env):
        return getattr(core, "np_random", None)
    is_atari = any(cls.__module__ == "ale_py.env" for cls in type(core).__mro__)
    return core._np_random, core._np_random_seed, vars(core)["ale"].cloneState(include_rng=True) if is_atari else None


def inherit(env: gym.Env, streams: Any) -> None:
    core = core_of(env)
    if type(core) is teams.Team or not isinstance(core, gym.Env):
        holder = core.parallel_env.unwrapped if type(core) is teams.Team else core
        return None if streams is None else setattr(holder, "np_random", streams)
    core._np_random, core._np_random_seed, emulator = streams
    if emulator is not None:
        vars(core)["ale"].restoreState(emulator)


ANSWERS: dict[int, Callable[..., Any]] = {
    Call.Render: render,
    Call.GetAttr: get_attr,
    Call.HasAttr: has_attr,
    Call.SetOuterAttr: set_outer_attr,
    Call.SetWrapperAttr: set_wrapper_attr,
    Call.GetGivenAttr: get_given_attr,
    Call.SetCoreAttr: set_core_attr,
    Call.Seed: seed,
    Call.Method: method,
    Call.Invoke: invoke,
    Call.IsWrapped: is_wrapped,
    Call.CheckSpaces: check_spaces,
    Call.Bequeath: bequeath,
    Call.Inherit: inherit,
    Call.ReadLogs: lambda env: monitor_logs.read(layers(env)),
    Call.WriteLogs: lambda env, logs: monitor_logs.write(layers(env), logs),
}


def choose(answers: dict[int, Callable[..., Any]], number: int) -> Callable[..., Any]:
    if number not in answers:
        raise ValueError(f"this worker does not take the call {Call(number).name}")
    return answers[number]


def answer(env: gym.Env, request: Request) -> Any:
    return choose(ANSWERS, request[0])(env, *request[1:])


def renders(request: Request) -> bool:
    return request[0] == Call.Render or (request[0] in (Call.Method, Call.Invoke) and request[1] == "render")


def reads(request: Request, name: str) -> bool:
    return request[0] in _GETTERS and request[1] == name


def attribute_set_by(request: Request) -> tuple[Any, Any]:
    """The name and the value, or two Nones."""
    if request[0] in SETTERS:
        return request[1], request[2]
    if request[0] in (Call.Method, Call.Invoke) and request[1] in ("set_wrapper_attr", "__setattr__"):
        given = {**dict(zip(("name", "value"), request[2], strict=False)), **request[3]}
        return given.get("name"), given.get("value")
    return None, None


def is_constant(request: Request) -> bool:
    """Whether the answer is the same for as long as a native worker steps the env."""
    asks = request[0] in _GETTERS and request[1] in _CONSTANT_PROPERTIES
    return asks or request[0] in (Call.IsWrapped, Call.CheckSpaces)

"""An env's dict of proto/snapshot.h, read from and stored into the objects of a known stack."""

import collections
import dataclasses
import functools
import sys
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import core_states, inspection, plain, wrappers
from envring._envs.calls import core_of, layers
from envring._envs.formulas import Operation
from envring._envs.recognition import StaysInPython, full_name, is_plain
from envring._shared.monitors import History

# New values of attributes, by their layer's height above the env and their name.
Edits = dict[tuple[int, str], Any]
_ANY_SEED = np.random.SeedSequence(0)


def edits_in(answer: dict[str, Any]) -> Edits:
    """The edits in an env's dict, or in a native worker's answer to Pose. Raises ValueError."""
    edits = {} if answer["edits"] is None else plain.decode(answer["edits"])
    if type(edits) is not dict or any(type(key) is not tuple or tuple(map(type, key)) != (int, str) for key in edits):
        raise ValueError("the saved 'edits' are corrupted")
    return edits


def encode_edits(edits: Edits) -> Any:
    """The "edits" of a snapshot. Raises NotPlain."""
    return plain.encode(edits) if edits else None


@dataclasses.dataclass
class Whole:
    """All that is known of an env in a native worker."""

    saved: dict[str, Any]  # the worker's answer to Inspect, with the stream that the env will have
    seed: int
    t_start: float | None  # t_start and history belong to the env's Monitor
    history: History | None

    @property
    def edits(self) -> Edits:
        return edits_in(self.saved)


@dataclasses.dataclass
class Visited:
    """What a call on the twin gave, and what it changed."""

    answer: bytes  # pickled at once, since the next visit changes the objects
    edits: Edits | None = None  # all of the env's edits, if there are new ones
    kwargs: dict[str, Any] | None = None  # the native env's kwargs, if the edits change them
    parameters: dict[str, Any] = dataclasses.field(default_factory=dict)  # those that the new edits changed
    saved: dict[str, Any] | None = None  # the env's state, if the state or an edit has changed
    seed: int = -1


def _wrappers(env: gym.Env) -> list[Any]:
    return list(layers(env))[:-1]


def _having(env: gym.Env, attribute: str) -> list[Any]:
    return [wrapper for wrapper in _wrappers(env) if (known := wrappers.known(wrapper)) and attribute in known.state]


def name_of(env: gym.Env) -> str:
    """The "id" of a snapshot."""
    native_id = core_states.id_of(core_of(env))
    if inspection.unusual_wrapper(env) is None:
        return native_id
    names = (type(wrapper).__name__ for wrapper in _wrappers(env) if not inspection.is_standard(wrapper))
    return f"{native_id} under {', '.join(names)}"


def _save_wrapper(wrapper: Any) -> dict[str, Any]:
    saved: dict[str, Any] = {"name": type(wrapper).__name__.removeprefix("Patched")}
    for path in wrappers.KNOWN[full_name(type(wrapper))].state:
        value = functools.reduce(lambda holder, name: getattr(holder, name, None), path.split("."), wrapper)
        saved[path] = list(value) if isinstance(value, collections.deque) else value
        if not is_plain(saved[path]):
            raise StaysInPython(f"{type(wrapper).__name__}.{path} is not made of numbers")
    return saved


def _load_wrapper(wrapper: Any, saved: dict[str, Any]) -> None:
    present = _save_wrapper(wrapper)
    if not isinstance(saved, dict) or saved.keys() != present.keys() or saved["name"] != present.pop("name"):
        raise ValueError(f"the saved env has another wrapper in the place of {type(wrapper).__name__}")
    for path, old in present.items():
        new = saved[path]
        shaped = np.ndarray in (type(old), type(new)) or path == "obs_queue"
        if not is_plain(new) or (shaped and np.shape(new) != np.shape(old)):
            raise ValueError(f"the saved {path!r} does not fit this env's {type(wrapper).__name__}")
        *holders, name = path.split(".")
        holder = functools.reduce(getattr, holders, wrapper)
        queue = getattr(holder, name, None)
        setattr(holder, name, collections.deque(new, queue.maxlen) if isinstance(queue, collections.deque) else new)


def _stateful(env: gym.Env) -> list[Any]:
    return [wrapper for wrapper in _wrappers(env) if not inspection.is_passive(wrapper)]


def _wrapper_settings(env: gym.Env) -> dict[str, Any]:
    """The settings that tell each wrapper from one of its class with other arguments."""
    names = ("epsilon", "gamma", "stack_size", "padding_type", "max_timesteps", "_max_steps", "_test_mode", "_skip")
    found: dict[str, Any] = {}
    for depth, wrapper in enumerate(_stateful(env)):
        own, settings = vars(wrapper), wrappers.plan_for(wrapper).settings
        values = {name: own[name] for name in names if is_plain(own.get(name, ...))}
        values |= {name: str(settings[name]) for name in ("type", "flatten", "normalize", "to") if name in settings}
        if terms := settings.get("formula"):
            values["func"] = ", ".join(f"{Operation(kind).name.lower()} {np.ravel(by).tolist()}" for kind, by in terms)
        found |= {f"{type(wrapper).__name__}[{depth}].{name}": value for name, value in values.items()}
    return found


def _save_episode(env: gym.Env, rows: dict[str, Any]) -> dict[str, Any]:
    """Saves the episode so far. The native worker has one step count, so the time limits and Monitor must agree."""
    limits, monitors = _having(env, "_elapsed_steps"), _having(env, "rewards")
    counts = {limit._elapsed_steps or 0 for limit in limits} | {len(monitor.rewards) for monitor in monitors}
    most = min((limit._max_episode_steps for limit in limits), default=0)
    if (
        len(counts) > 1
        or not all(isinstance(n, int | np.integer) and 0 <= n < 2**32 for n in (*counts, most))
        or (limits and not most)
    ):
        raise StaysInPython("its wrappers disagree on the episode's length, or its time limit is unusual")
    saved = {"steps": np.array([counts.pop() if counts else rows["steps"][0], most], np.uint32)}
    for monitor in monitors:
        total = functools.reduce(float.__add__, monitor.rewards, 0.0)
        saved["return"] = np.array([total, sum(monitor.rewards) - total, rows["return"][2]])
        saved["rewards"] = np.array(monitor.rewards, np.float64)
    return saved


def _load_episode(env: gym.Env, saved: dict[str, Any]) -> None:
    steps, most = saved["steps"].tolist()
    limits = _having(env, "_elapsed_steps")
    for limit in limits:
        limit._elapsed_steps = steps
    if limits:
        min(limits, key=lambda limit: limit._max_episode_steps)._max_episode_steps = most or sys.maxsize
    for monitor in _having(env, "rewards"):
        rewards = np.ravel(saved.get("rewards", ())).astype(np.float64).tolist()
        if len(rewards) != steps:  # only the rewards' sum and number are known
            total, lost, _ = saved["return"].tolist()
            rewards = [total, lost if sys.version_info >= (3, 12) else 0.0, *[0.0] * steps][:steps]
        monitor.rewards, monitor.needs_reset = rewards, bool(saved["flags"][2])


def save(env: gym.Env, rows: dict[str, Any]) -> dict[str, Any]:
    """The env's dict, except "pending". `rows` has the keys of server/worker/saved_rows.h. Raises StaysInPython."""
    core = core_states.of(env.unwrapped)
    env.unwrapped.np_random  # noqa: B018  made on first use
    saved = {"state": core.save(), "parameters": core.parameters(), "kwargs": core.kwargs()}
    saved["stream"] = inspection.stream_of(env.unwrapped)  # type: ignore[assignment]
    if (bits := env.unwrapped.np_random.bit_generator.state)["has_uint32"]:
        saved["spare"] = bits["uinteger"]
    if inspection.unusual_wrapper(env) is None:
        return {**rows, **saved, **_save_episode(env, rows)}
    saved["kwargs"] = {**saved["kwargs"], **_wrapper_settings(env)}
    return {**rows, **saved, "wrappers": list(map(_save_wrapper, _stateful(env)))}


def load(env: gym.Env, saved: dict[str, Any]) -> None:
    """Stores an env's dict into its objects. If this raises ValueError, a part may have been stored."""
    generator = generator_from(core_states.field(saved, "stream", 4, np.uint64))
    if "spare" in saved:
        generator.bit_generator.state = {**generator.bit_generator.state, "has_uint32": 1, "uinteger": saved["spare"]}
    if ("wrappers" in saved) != (inspection.unusual_wrapper(env) is not None):
        raise ValueError("the saved env has other wrappers")
    core_states.of(env.unwrapped).check(saved)
    _store(env, saved)
    env.unwrapped.np_random = generator


def count_as_checked(env: gym.Env) -> None:
    """Turns the env checker off, which would compare the next step with a reset that it has not seen."""
    for wrapper in filter(inspection.is_passive, _wrappers(env)):
        vars(wrapper).update({name: True for name in vars(wrapper) if name.startswith("checked_")})


def _store(env: gym.Env, saved: dict[str, Any]) -> None:
    core = core_states.of(env.unwrapped)
    core.apply_parameters(saved["parameters"])
    core.load(saved["state"])
    for wrapper in _having(env, "_has_reset"):
        wrapper._has_reset = True
    count_as_checked(env)
    if "wrappers" not in saved:
        return _load_episode(env, saved)
    if not isinstance(saved["wrappers"], list) or len(saved["wrappers"]) != len(_stateful(env)):
        raise ValueError("the saved env has another number of wrappers")
    for wrapper, own in zip(_stateful(env), saved["wrappers"], strict=True):
        _load_wrapper(wrapper, own)


def generator_from(stream: np.ndarray) -> np.random.Generator:
    high, low, step_high, step_low = map(int, stream)
    if step_low % 2 == 0:
        raise ValueError("the saved 'stream' is not one of PCG64's")
    bits = np.random.PCG64(_ANY_SEED)
    bits.state = {**bits.state, "state": {"state": high << 64 | low, "inc": step_high << 64 | step_low}}
    return np.random.Generator(bits)


def edit(env: gym.Env, edits: Edits) -> None:
    stack = list(layers(env))[::-1]
    for (height, name), value in edits.items():
        core_states.set_or_drop(stack[height], name, value)


def resume(env: gym.Env, whole: Whole) -> None:
    """Makes the objects what they would be had they taken the native env's steps. Apply the env's edits first."""
    if whole.saved["was_reset"]:
        _store(env, whole.saved)
    env.unwrapped._np_random, env.unwrapped._np_random_seed = generator_from(whole.saved["stream"]), whole.seed
    for monitor in _having(env, "rewards"):
        monitor.total_steps, monitor.t_start = whole.saved["total_steps"], whole.t_start
        if whole.history is not None:
            monitor.episode_returns, monitor.episode_lengths, monitor.episode_times = whole.history

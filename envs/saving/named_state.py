"""An env's dict of proto/snapshot.h, read from and stored into the wrappers and the stream of a known stack."""

import collections
import functools
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import multi_agent
from envring._envs.families import registry
from envring._envs.saving import format, plain
from envring._envs.saving.format import SavedEnv
from envring._envs.stack.layers import core_of, wrappers_of
from envring._envs.stack.recognition import StaysInPython, full_name, is_plain
from envring._envs.wrappers import known as wrappers
from envring._envs.wrappers.formulas import Operation

# New values of attributes, by their layer's height above the env and their name.
Edits = dict[tuple[int, str], Any]

_SETTINGS = (
    "_max_steps", "_skip", "_stats_key", "_test_mode", "action_repeat_probability", "epsilon", "frame_skip", "gamma",
    "grayscale_newaxis", "grayscale_obs", "keep_dim", "max_timesteps", "noop_action", "noop_max", "override_num_noops",
    "padding_type", "scale_obs", "stack_size", "terminal_on_life_loss",
)  # fmt: skip
_MOST_ZEROS = 1 << 12


class _Rewards(list[float]):
    """A Monitor's rewards, of which the first are only known by their sum and their number."""

    unknown = 0

    def __len__(self) -> int:
        return super().__len__() + self.unknown


def edits_in(saved: SavedEnv) -> Edits:
    """Raises ValueError."""
    edits = {} if saved["edits"] is None else plain.decode(saved["edits"])
    if type(edits) is not dict or any(type(key) is not tuple or tuple(map(type, key)) != (int, str) for key in edits):
        raise ValueError("the saved 'edits' are corrupted")
    return edits


def encode_edits(edits: Edits) -> Any:
    """The "edits" of a snapshot. Raises NotPlain."""
    return plain.encode(edits) if edits else None


def _having(env: gym.Env, attribute: str) -> list[Any]:
    return [wrapper for wrapper in wrappers_of(env) if (known := wrappers.known(wrapper)) and attribute in known.state]


def name_of(env: gym.Env) -> str:
    """The "id" of a snapshot."""
    core: Any = core_of(env)
    family = registry.family_of(core)
    is_a_team = core.__class__ is multi_agent.Team
    name = family.name_of(core) if family else core.spec.id if is_a_team else type(core).__name__
    if wrappers.first_unusual(env) is None:
        return name
    names = (type(wrapper).__name__ for wrapper in wrappers_of(env) if not wrappers.is_standard(wrapper))
    return f"{name} under {', '.join(names)}"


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
    return [wrapper for wrapper in wrappers_of(env) if not wrappers.is_passive(wrapper)]


def _wrapper_settings(env: gym.Env) -> dict[str, Any]:
    """The settings that tell each wrapper from one of its class with other arguments."""
    found: dict[str, Any] = {}
    for depth, wrapper in enumerate(_stateful(env)):
        own, settings = vars(wrapper), wrappers.plan_for(wrapper).settings
        values = {name: own[name] for name in _SETTINGS if is_plain(own.get(name, ...))}
        values |= {name: str(settings[name]) for name in ("type", "flatten", "normalize", "to") if name in settings}
        if terms := settings.get("formula"):
            values["func"] = ", ".join(f"{Operation(kind).name.lower()} {np.ravel(by).tolist()}" for kind, by in terms)
        found |= {f"{type(wrapper).__name__}[{depth}].{name}": value for name, value in values.items()}
    return found


def time_limit_of(env: gym.Env) -> int:
    """The env's shortest time limit, or zero for none. Raises StaysInPython."""
    limits = [limit._max_episode_steps for limit in _having(env, "_elapsed_steps")]
    if limits and not (isinstance(min(limits), int | np.integer) and 0 < min(limits) < 2**32):
        raise StaysInPython("its time limit is unusual")
    return int(min(limits, default=0))


def is_in_an_episode(env: gym.Env) -> bool:
    """Whether no wrapper would refuse a step."""
    return (
        all(wrapper._has_reset for wrapper in _having(env, "_has_reset"))
        and all(limit._elapsed_steps is not None for limit in _having(env, "_elapsed_steps"))
        and not any(monitor.needs_reset for monitor in _having(env, "needs_reset"))
    )


def save_episode(env: gym.Env, rows: SavedEnv) -> SavedEnv:
    """Saves the episode so far. A built-in env has one step count, so the time limits and Monitor must agree."""
    limits, monitors = _having(env, "_elapsed_steps"), _having(env, "rewards")
    counts = {limit._elapsed_steps or 0 for limit in limits} | {len(monitor.rewards) for monitor in monitors}
    if len(counts) > 1 or not all(isinstance(count, int | np.integer) and 0 <= count < 2**32 for count in counts):
        raise StaysInPython("its wrappers disagree on the episode's length")
    saved: SavedEnv = {"steps": np.array([counts.pop() if counts else rows["steps"][0], time_limit_of(env)], np.uint32)}
    for monitor in monitors:
        total = functools.reduce(float.__add__, monitor.rewards, 0.0)
        saved["return"] = np.array([total, sum(monitor.rewards) - total, rows["return"][2]])
        saved["rewards"] = np.array(monitor.rewards[:], np.float64)
    return saved


def load_episode(env: gym.Env, saved: SavedEnv) -> None:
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
            rewards = [total, lost if sys.version_info >= (3, 12) else 0.0, *[0.0] * min(steps, _MOST_ZEROS)][:steps]
            if unknown := steps - len(rewards):
                rewards = _Rewards(rewards)
                rewards.unknown = unknown
        monitor.rewards, monitor.needs_reset = rewards, bool(saved["flags"][2])


def stream_of(core: gym.Env) -> np.ndarray:
    generator = core.np_random  # made on first use
    if type(generator) is not np.random.Generator or type(generator.bit_generator) is not np.random.PCG64:
        raise StaysInPython("its np_random is not NumPy's default generator")
    return format.words_of(generator)


def save(env: gym.Env, rows: SavedEnv, of_the_core: SavedEnv) -> SavedEnv:
    """Joins the keys of server/worker/saved_rows.h, the core's and its own. Raises StaysInPython."""
    saved = rows | of_the_core | {"stream": stream_of(env.unwrapped)}
    if (bits := env.unwrapped.np_random.bit_generator.state)["has_uint32"]:
        saved["spare"] = bits["uinteger"]
    if wrappers.first_unusual(env) is None:
        return saved | save_episode(env, rows)
    saved["kwargs"] = {**saved["kwargs"], **_wrapper_settings(env)}
    saved["wrappers"] = list(map(_save_wrapper, _stateful(env)))
    return saved


def load(env: gym.Env, saved: SavedEnv) -> None:
    """If this raises ValueError, a part may have been stored."""
    generator = format.generator_from(format.field(saved, "stream", 4, np.uint64))
    if "spare" in saved:
        generator.bit_generator.state = {**generator.bit_generator.state, "has_uint32": 1, "uinteger": saved["spare"]}
    if ("wrappers" in saved) != (wrappers.first_unusual(env) is not None):
        raise ValueError("the saved env has other wrappers")
    env.unwrapped.np_random = generator
    count_as_started(env)
    if "wrappers" not in saved:
        return load_episode(env, saved)
    if not isinstance(saved["wrappers"], list) or len(saved["wrappers"]) != len(_stateful(env)):
        raise ValueError("the saved env has another number of wrappers")
    for wrapper, own in zip(_stateful(env), saved["wrappers"], strict=True):
        _load_wrapper(wrapper, own)


def count_as_started(env: gym.Env) -> None:
    for wrapper in _having(env, "_has_reset"):
        wrapper._has_reset = True
    count_as_checked(env)


def count_as_checked(env: gym.Env) -> None:
    """Turns the env checker off, and starts the episode's clock. Both wait for a reset that they have not seen."""
    for timed in (one for one in wrappers_of(env) if getattr(one, "__dict__", {}).get("episode_start_time") == -1):
        timed.episode_start_time = time.perf_counter()
    for wrapper in filter(wrappers.is_passive, wrappers_of(env)):
        vars(wrapper).update({name: True for name in vars(wrapper) if name.startswith("checked_")})

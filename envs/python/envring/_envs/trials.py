"""Short rollouts in which a native layer must equal the installed class, in results and attributes."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import atari, copies, wrappers
from envring._envs.recognition import Direct, Plan, Specimen, StaysInPython, is_plain
from envring._shared import quiet
from envring._stack import Step

# Makes an object step natively for as long as the result lives, with no check.
Fuse = Callable[[Any], Step]

_CLOCKS = ("t", "t_start", "episode_start_time", "episode_times", "time_queue")
_CORE_STEPS, _WRAPPER_STEPS = 60, 12
# Why each kind of layer has failed, or None.
_verdicts: dict[Any, str | None] = {}


def action_for(space: gym.Space, step: int, rng: np.random.Generator) -> Any:
    if isinstance(space, gym.spaces.Discrete):
        return rng.integers(space.n)
    assert isinstance(space, gym.spaces.Box)
    # Some actions are out of bounds, to check that both envs clip alike.
    reach = 1.2 * np.minimum(np.maximum(np.abs(space.low), np.abs(space.high)), 10)
    return (reach * rng.uniform(-1, 1, space.shape)).astype(np.float64 if step % 3 == 2 else np.float32)


def bits(value: Any) -> Any:
    """A form of `value` that is equal only if the types and all bits are. Clocks and other objects are left out."""
    if isinstance(value, dict):
        return [(key, bits(item)) for key, item in value.items() if key not in _CLOCKS]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(bits, value))
    if type(value).__name__ == "RunningMeanStd":
        return bits(vars(value))
    if isinstance(value, str | None) or not is_plain(value):
        return value if isinstance(value, str) else None
    array = np.asarray(value)
    return type(value), array.dtype, array.shape, repr(value) if array.dtype == object else array.tobytes()


class _Vectors(gym.Env):
    def __init__(self, dtype: Any) -> None:
        self.observation_space = gym.spaces.Box(-9, 9, (3,), dtype)
        self.action_space = gym.spaces.Box(-1, 1, (3,))
        self._dtype, self._steps = dtype, 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.np_random.random(3).astype(self._dtype), {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        reward = (float, np.float64, np.float32)[self._steps % 3](self.np_random.normal())
        return (0.3 * action).astype(self._dtype), reward, self._steps == 7, False, {"action": action}


def _play(specimen: Specimen, fuse: Fuse | None) -> Iterator[dict[str, Any]]:
    env, rng, restart = specimen.make(), np.random.default_rng(0), None
    env.reset(seed=specimen.seed)
    native = fuse and fuse(env)
    # Leave out large containers, such as a table of transitions or a terrain, which would take seconds to compare.
    left_out = {name for name, value in vars(env).items() if isinstance(value, dict | list) and len(value) > 8}
    left_out |= {"_previous_data", *_CLOCKS}
    for count in range(specimen.steps):
        if native and not native.is_current():  # or the class would be compared with itself
            raise StaysInPython("the installed class changes attributes that the native one takes as fixed")
        action = action_for(env.action_space, 0 if specimen.only_float32 else count, rng)
        observation, reward, terminated, truncated, info = env.step(action)
        seen = {
            "the observation": observation,
            "reward": reward,
            "the flags": (terminated, truncated),
            "the info": info,
            "the last reset": restart,
        }
        compared = {name: bits(value) for name, value in (seen | vars(env)).items() if name not in left_out}
        yield {**compared, "the simulator": specimen.hidden(env)}
        if terminated or truncated or count == specimen.episode_steps:
            restart = env.reset()


def _compare(specimen: Specimen, fuse: Fuse) -> None:
    for count, (expected, got) in enumerate(zip(list(_play(specimen, None)), _play(specimen, fuse), strict=True)):
        for name in {**expected, **got}:
            if expected.get(name) != got.get(name):
                raise StaysInPython(f"the installed class and the native one differ in {name} at step {count}")


def _once(kind: Any, name: str, trial: Callable[[], None]) -> None:
    if kind not in _verdicts:
        try:
            with quiet.ignoring():
                trial()
            _verdicts[kind] = None
        except StaysInPython as refusal:
            _verdicts[kind] = f"{name}: {refusal}"
        except Exception as error:
            _verdicts[kind] = f"{name} could not be checked: {type(error).__name__}: {error}"
    if reason := _verdicts[kind]:
        raise StaysInPython(reason, remedy="docs/install.md has the versions that are known to work.")


def check_core(core: gym.Env, signature: Any, fuse: Fuse) -> None:
    """Checks the native layer on copies of `core`. Raises StaysInPython, as do check_direct() and check_wrapper()."""
    _once(signature, type(core).__name__, lambda: _compare(Specimen(lambda: copies.scratch(core), _CORE_STEPS), fuse))


def check_direct(core: gym.Env, known: Direct, plan: Plan, fuse: Fuse) -> None:
    """Checks the native layer on new envs of the class of `core`."""

    def trial() -> None:
        for specimen in known.specimens(core):
            _compare(specimen, fuse)

    _once((type(core), plan.variety), type(core).__name__, trial)


def check_wrapper(cls: type, known: wrappers.Known, fuse: Fuse) -> None:
    """Checks the native wrapper over a small env of our own, so that none of the user's code runs."""

    def make(arguments: tuple[Any, ...], dtype: Any) -> Any:
        return cls(atari.Console() if known.over_images else gym.wrappers.TimeLimit(_Vectors(dtype), 9), *arguments)

    def trial() -> None:
        for arguments in known.specimens:
            for dtype in (np.uint8,) if known.over_images else (np.float32, np.float64):
                _compare(Specimen(functools.partial(make, arguments, dtype), _WRAPPER_STEPS), fuse)

    _once(cls, cls.__name__, trial)

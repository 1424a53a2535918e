"""Short rollouts in which native code must equal the installed class, in results and attributes.

Each distinct setting of a class is checked once in a process.
"""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.stack.recognition import CLOCKS, KnownWrapper, Specimen, StaysInPython, bits
from envring._shared import quiet
from envring._stack import SingleEnv, Step

# Makes an object step natively for as long as the result lives, with no check.
Fuse = Callable[[Any], Step]
# What each step of a rollout has shown, by name.
Rollout = Iterable[dict[str, Any]]

_WRAPPER_STEPS, _MOST_VERDICTS = 12, 4096
# Why each setting has failed, or None, from the oldest.
_verdicts: collections.OrderedDict[Any, str | None] = collections.OrderedDict()
_classes_met: set[tuple[str, type]] = set()


def action_for(space: gym.Space, step: int, rng: np.random.Generator) -> Any:
    if isinstance(space, gym.spaces.Discrete):
        return rng.integers(space.n)
    assert isinstance(space, gym.spaces.Box)
    # Some actions are out of bounds, to check that both envs clip alike.
    reach = 1.2 * np.minimum(np.maximum(np.abs(space.low), np.abs(space.high)), 10)
    return (reach * rng.uniform(-1, 1, space.shape)).astype(np.float64 if step % 3 == 2 else np.float32)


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


def _play(specimen: Specimen, steps: int, fuse: Fuse | None) -> Iterator[dict[str, Any]]:
    env, rng, restart = specimen.make(), np.random.default_rng(0), None
    env.reset(seed=specimen.seed)
    native = fuse and fuse(env)
    # Leave out large containers, such as a table of transitions or a terrain, which would take seconds to compare.
    left_out = {name for name, value in vars(env).items() if isinstance(value, dict | list) and len(value) > 8}
    left_out |= {"_previous_data", *CLOCKS}
    for count in range(steps):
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


def _play_results(space: gym.Space, resets: int, steps: int, reset: Callable[[], Any], step: Any) -> Rollout:
    rng = np.random.default_rng(0)
    for _ in range(resets):
        observation, info = reset()
        yield {"the first observation": bits(np.asarray(observation)), "the info of a reset": bits(info)}
    for count in range(steps):
        observation, reward, terminated, _, info = step(action_for(space, count, rng))
        outcome = np.array([reward, terminated], np.float64)
        yield {"the observation": bits(np.asarray(observation)), "the outcome": bits(outcome), "the info": bits(info)}
        if terminated:
            reset()


def _compare(installed: Rollout, native: Rollout) -> None:
    for count, (expected, got) in enumerate(zip(list(installed), native, strict=True)):
        for name in {**expected, **got}:
            if expected.get(name) != got.get(name):
                raise StaysInPython(f"the installed class and the native one differ in {name} at step {count}")


def _once(kind: str, cls: type, setting: Any, trial: Callable[[bool], None]) -> None:
    """`trial` is told whether it is the first for its class, which should be the longest."""
    key = kind, cls, setting
    reason = _verdicts.get(key)
    if key not in _verdicts:
        try:
            with quiet.ignoring():
                trial((kind, cls) not in _classes_met)
            _classes_met.add((kind, cls))
        except StaysInPython as refusal:
            reason = f"{cls.__name__}: {refusal}"
        except Exception as error:
            reason = f"{cls.__name__} could not be checked: {type(error).__name__}: {error}"
        _verdicts[key] = reason
        if len(_verdicts) > _MOST_VERDICTS:
            _verdicts.popitem(last=False)
    if reason:
        raise StaysInPython(reason, remedy="docs/install.md has the versions that are known to work.")


def check_layer(cls: type, setting: Any, specimens: Callable[[], Iterable[Specimen]], fuse: Fuse) -> None:
    """Checks a native layer. Raises StaysInPython, as do the other checks."""

    def trial(is_first: bool) -> None:
        for specimen in specimens():
            steps = specimen.steps if is_first else specimen.later_steps or specimen.steps
            _compare(_play(specimen, steps, None), _play(specimen, steps, fuse))

    _once("layer", cls, setting, trial)


def check_wrapper(cls: type, known: KnownWrapper, fuse: Fuse) -> None:
    """Checks a native wrapper over a small env of our own, so that none of the user's code runs."""

    def make(arguments: tuple[Any, ...], dtype: Any) -> Any:
        return cls(known.over() if known.over else gym.wrappers.TimeLimit(_Vectors(dtype), 9), *arguments)

    def specimens() -> Iterator[Specimen]:
        for arguments in known.specimens:
            for dtype in (None,) if known.over else (np.float32, np.float64):
                yield Specimen(functools.partial(make, arguments, dtype), _WRAPPER_STEPS)

    check_layer(cls, (), specimens, fuse)


def check_built_in(
    cls: type, setting: Any, copy: Callable[[], Any], make: Callable[[Any], SingleEnv], with_steps: bool
) -> None:
    """Checks the resets of a built-in env, and its steps unless a layer's check covers them.

    `copy` makes a Python env, and `make` the built-in env that stands for one.
    """

    def trial(is_first: bool) -> None:
        installed, owner = copy(), copy()
        native = make(owner)
        installed.np_random, owner.np_random = np.random.default_rng(0), np.random.default_rng(0)
        # Many resets, since a first observation may depend on the processor in only some.
        lengths = (56, 110 * with_steps) if is_first else (6, 12 * with_steps)

        def step(action: Any) -> Any:
            native.set_action(action)
            return native.step(owner)

        _compare(
            _play_results(installed.action_space, *lengths, installed.reset, installed.step),
            _play_results(installed.action_space, *lengths, lambda: native.reset(owner, {}), step),
        )

    _once("built-in", cls, setting, trial)

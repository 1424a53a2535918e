"""The twin's check: a short rollout in which a native env must equal the Python one in every bit."""

import contextlib
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring import _loop
from envring._envs import copies
from envring._envs.calls import layers
from envring._envs.recognition import StaysInPython
from envring._envs.trials import action_for
from envring._server import forking
from envring._shared import quiet
from envring._shared.programs import BUILT_IN_ENVS
from envring._shared.spaces import space_from

# When a result came, and its parts by name.
Result = tuple[str, dict[str, Any]]

# Short enough that the time limit is part of the check.
_EPISODE_STEPS = 48


def _shortened(env: gym.Env) -> gym.Env:
    """A copy of the env with short episodes. The twin's own envs stay as their functions made them."""
    short = copies.scratch(env)
    for own in map(vars, layers(short)):
        if "_max_episode_steps" in own:
            own["_max_episode_steps"] = min(own["_max_episode_steps"], _EPISODE_STEPS)
    return short


def _compare(when: str, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    for key in {**theirs, **ours}:
        if key not in theirs or key not in ours:
            raise StaysInPython(f"only one of the installed env and the native one gives {key} {when}")
        expected, got = np.asarray(theirs[key]), np.asarray(ours[key])
        if (expected.dtype, expected.shape, expected.tobytes()) != (got.dtype, got.shape, got.tobytes()):
            raise StaysInPython(f"the installed env and the native one differ in {key} {when}")


def _named(observation: Any, info: dict[str, Any], **outcome: Any) -> dict[str, Any]:
    return {"the observation": observation, **outcome, **{f"info[{key!r}]": value for key, value in info.items()}}


def _play(envs: list[gym.Env], steps: int, reset: Callable[..., Any], step: Callable[..., Any]) -> Iterator[Result]:
    """Plays the rollout. `reset` and `step` take an env's index in `envs`, and its seed or its action."""
    rng = np.random.default_rng(0)
    # Reset many times, since Acrobot's first observation depends on the processor in only some resets.
    for seed in [2**40 + 7] + [None] * (steps // 2):
        yield from (("after a reset", _named(*reset(row, seed))) for row in range(len(envs)))
    for count in range(steps):
        action = action_for(envs[0].action_space, count, rng)
        for row in range(len(envs)):
            observation, reward, terminated, truncated, info = step(row, action.copy())
            outcome = {"reward": float(reward), "terminated": bool(terminated), "truncated": bool(truncated)}
            yield f"at step {count}", _named(observation, info, **outcome)
            if terminated or truncated:
                yield "after a reset", _named(*reset(row, None))


def _play_natively(envs: list[gym.Env], native_id: str, kwargs: list[dict[str, Any]], steps: int) -> Any:
    short = [{**own, "max_episode_steps": min(own["max_episode_steps"], _EPISODE_STEPS)} for own in kwargs]
    native = _loop.NativeTrial(f"{BUILT_IN_ENVS}:{native_id}", short)
    observation, action, used = native.describe()
    theirs = envs[0].observation_space
    if (tuple(observation["shape"]), observation["dtype"]) != (theirs.shape, theirs.dtype):
        raise StaysInPython("its observation space is not the native env's")
    ours, theirs = space_from(action), envs[0].action_space
    if not (
        ours == theirs if action["discrete"] else isinstance(theirs, gym.spaces.Box) and ours.shape == theirs.shape
    ):
        raise StaysInPython("its action space is not the native env's")
    return used, list(_play(envs, steps, native.reset, native.step))


def _in_a_fork(work: Callable[[], Any]) -> Any:
    """Runs `work` in a fork, and returns its result.

    Native envs take MuJoCo's handlers over for their whole process, and a crash of theirs must be only a refusal.
    """
    reading, writing = os.pipe()
    if (pid := forking.fork()) == 0:
        try:
            with open(writing, "wb") as pipe:
                try:
                    pickle.dump(work(), pipe)
                except Exception as error:
                    pickle.dump(error, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        sent = pipe.read()
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)
    outcome = pickle.loads(sent) if sent else StaysInPython("the native env crashed in the check")
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def check(envs: list[gym.Env], native_id: str, kwargs: list[dict[str, Any]], steps: int) -> list[str]:
    """Compares the envs with native ones, and returns the kwargs that the native env read. Raises StaysInPython."""
    try:
        used, native = _in_a_fork(lambda: _play_natively(envs, native_id, kwargs, steps))
        with quiet.ignoring():
            envs = list(map(_shortened, envs))
            installed = _play(
                envs, steps, lambda row, seed: envs[row].reset(seed=seed), lambda row, a: envs[row].step(a)
            )
            for (when, theirs), (_, ours) in zip(installed, native, strict=True):
                _compare(when, theirs, ours)
    except StaysInPython as refusal:
        raise StaysInPython(f"{native_id}: {refusal}") from None
    except Exception as error:
        raise StaysInPython(f"{native_id} could not be checked: {type(error).__name__}: {error}") from None
    return used

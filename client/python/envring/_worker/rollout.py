"""The twin's check: a short rollout in which a native env must equal the Python one in every bit."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from envring import _client, _pickling
from envring._monitors import Monitors
from envring._options import AUTORESET_MODES, Options
from envring._programs import SERVER
from envring._results import Hooks
from envring._worker.calls import layers
from envring._worker.inspection import StaysInPython

# Short enough that the time limit is part of the check.
_EPISODE_STEPS = 48


@contextlib.contextmanager
def _shortened(env: gym.Env) -> Iterator[None]:
    limits: list[Any] = [layer for layer in layers(env) if "_max_episode_steps" in vars(layer)]
    kept = [layer._max_episode_steps for layer in limits]
    for layer in limits:
        layer._max_episode_steps = min(layer._max_episode_steps, _EPISODE_STEPS)
    yield
    for layer, steps in zip(limits, kept, strict=True):
        layer._max_episode_steps = steps
        layer._cached_spec = None


def _compare(when: str, theirs: dict[str, Any], ours: dict[str, Any], row: int) -> None:
    for key in {**theirs, **ours}:
        if key not in theirs or key not in ours:
            raise StaysInPython(f"only one of the installed env and the native one gives {key} {when}")
        expected, got = np.asarray(theirs[key]), np.asarray(ours[key][row])
        if (expected.dtype, expected.shape, expected.tobytes()) != (got.dtype, got.shape, got.tobytes()):
            raise StaysInPython(f"the installed env and the native one differ in {key} {when}")


def _named(observation: Any, info: dict[str, Any], row: int = 0, **outcome: Any) -> dict[str, Any]:
    """For one env's info, or for the keys that a row of a batch has."""
    keys = (key for key in info if not (key.startswith("_") and key[1:] in info))
    present = (key for key in keys if f"_{key}" not in info or info[f"_{key}"][row])
    return {"the observation": observation, **outcome, **{f"info[{key!r}]": info[key] for key in present}}


def _action(space: gym.Space, step: int, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, gym.spaces.Discrete):
        return rng.integers(space.n, size=1)
    assert isinstance(space, gym.spaces.Box)
    # Some are out of bounds, which the env must not clip unless ours does.
    reach = 1.2 * np.minimum(np.maximum(np.abs(space.low), np.abs(space.high)), 10)
    return (reach * rng.uniform(-1, 1, (1, *space.shape))).astype(np.float64 if step % 3 == 2 else np.float32)


def _reset(handle: _client.Handle, envs: list[gym.Env], rows: Sequence[int], seed: int | None) -> None:
    handle.send(True, rows, [(seed, None)] * len(rows))
    batch, infos = handle.gymnasium_reset(None, False)
    for row in rows:
        _compare("after a reset", _named(*envs[row].reset(seed=seed)), _named(batch, infos, row), row)


def _play(handle: _client.Handle, envs: list[gym.Env], steps: int) -> None:
    rng = np.random.default_rng(0)
    # Acrobot's first observation depends on the processor, in only some of its resets.
    for seed in [2**40 + 7] + [None] * (steps // 2):
        _reset(handle, envs, range(len(envs)), seed)
    for step in range(steps):
        actions = np.repeat(_action(envs[0].action_space, step, rng), len(envs), axis=0)
        if not handle.send_rows(actions, None):
            raise StaysInPython("its action space is not the native env's")
        batch, rewards, terminations, truncations, infos = handle.gymnasium_step(None, False)
        for row, env in enumerate(envs):
            obs, reward, terminated, truncated, info = env.step(actions[row])
            theirs = _named(
                obs, info, reward=np.float64(float(reward)), terminated=bool(terminated), truncated=bool(truncated)
            )
            ours = _named(batch, infos, row, reward=rewards, terminated=terminations, truncated=truncations)
            _compare(f"at step {step}", theirs, ours, row)
        if ended := np.flatnonzero(terminations | truncations).tolist():
            _reset(handle, envs, ended, None)


def check(envs: list[gym.Env], native_id: str, kwargs: list[dict[str, Any]], steps: int) -> list[str]:
    """Returns the kwargs that the native env read. Raises StaysInPython.

    The native envs run in a pool of their own, so even a crash of theirs is only a refusal.
    """
    options = Options("native", 1, autoreset=AUTORESET_MODES.index(gym.vector.AutoresetMode.DISABLED))
    request = _client.Request(options, len(envs), False)
    short = [{**own, "max_episode_steps": min(own["max_episode_steps"], _EPISODE_STEPS)} for own in kwargs]
    request.set_recipe(native_id, short, _pickling.to_trainer.dumps)
    try:
        with contextlib.ExitStack() as stack:
            handle = _client.create(request, -1, SERVER, options, _pickling.to_trainer)
            stack.callback(handle.close, None)
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            for env in envs:
                stack.enter_context(_shortened(env))
            handle.set_hooks(Hooks(envs[0].observation_space, Monitors()), False)
            facts = handle.describe()
            leaf, space = facts["observation"], envs[0].observation_space
            if (tuple(leaf["shape"]), leaf["dtype"]) != (space.shape, space.dtype):
                raise StaysInPython("its observation space is not the native env's")
            _play(handle, envs, steps)
            return facts["plugin"]["used_kwargs"]
    except StaysInPython as refusal:
        raise StaysInPython(f"{native_id}: {refusal}") from None
    except Exception as error:
        raise StaysInPython(f"{native_id} could not be checked: {type(error).__name__}: {error}") from None

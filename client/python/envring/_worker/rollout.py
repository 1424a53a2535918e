"""The twin's check: a short rollout in which a native env must equal the Python one in every bit."""

import contextlib
import warnings
from collections.abc import Iterator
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


def _compare(when: str, theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    for key in {**theirs, **ours}:
        if key not in theirs or key not in ours:
            raise StaysInPython(f"only one of the installed env and the native one gives {key} {when}")
        expected, got = np.asarray(theirs[key]), np.asarray(ours[key][0])
        if (expected.dtype, expected.shape, expected.tobytes()) != (got.dtype, got.shape, got.tobytes()):
            raise StaysInPython(f"the installed env and the native one differ in {key} {when}")


def _named(observation: Any, info: dict[str, Any], **outcome: Any) -> dict[str, Any]:
    keys = (key for key in info if not (key.startswith("_") and key[1:] in info))
    return {"the observation": observation, **outcome, **{f"info[{key!r}]": info[key] for key in keys}}


def _action(space: gym.Space, step: int, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, gym.spaces.Discrete):
        return rng.integers(space.n, size=1)
    assert isinstance(space, gym.spaces.Box)
    # Some are out of bounds, which the env must not clip unless ours does.
    reach = 1.2 * np.minimum(np.maximum(np.abs(space.low), np.abs(space.high)), 10)
    return (reach * rng.uniform(-1, 1, (1, *space.shape))).astype(np.float64 if step % 3 == 2 else np.float32)


def _reset(handle: _client.Handle, env: gym.Env, seed: int | None) -> None:
    handle.send(True, [0], [(seed, None)])
    _compare("after a reset", _named(*env.reset(seed=seed)), _named(*handle.gymnasium_reset(None, False)))


def _play(handle: _client.Handle, env: gym.Env, steps: int) -> None:
    rng = np.random.default_rng(0)
    # Acrobot's first observation depends on the processor, in only some of its resets.
    for seed in [2**40 + 7] + [None] * (steps // 2):
        _reset(handle, env, seed)
    for step in range(steps):
        action = _action(env.action_space, step, rng)
        if not handle.send_rows(action, None):
            raise StaysInPython("its action space is not the native env's")
        obs, reward, terminated, truncated, info = env.step(action[0])
        theirs = _named(
            obs, info, reward=np.float64(float(reward)), terminated=bool(terminated), truncated=bool(truncated)
        )
        obs, rewards, terminations, truncations, info = handle.gymnasium_step(None, False)
        _compare(
            f"at step {step}", theirs, _named(obs, info, reward=rewards, terminated=terminations, truncated=truncations)
        )
        if terminated or truncated:
            _reset(handle, env, None)


def check(env: gym.Env, native_id: str, kwargs: dict[str, Any], steps: int) -> list[str]:
    """Returns the kwargs that the native env read. Raises StaysInPython.

    The native env runs in a pool of its own, so even a crash of it is only a refusal.
    """
    limit = kwargs["max_episode_steps"]
    options = Options("native", 1, autoreset=AUTORESET_MODES.index(gym.vector.AutoresetMode.DISABLED))
    request = _client.Request(options, 1, False)
    request.set_recipe(native_id, {**kwargs, "max_episode_steps": min(limit, _EPISODE_STEPS)}, _pickling.dumps)
    try:
        with contextlib.ExitStack() as stack:
            handle = _client.create(request, -1, SERVER, options, _pickling.dumps)
            stack.callback(handle.close, None)
            stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
            stack.enter_context(_shortened(env))
            handle.set_hooks(Hooks(env.observation_space, Monitors()), False)
            facts = handle.describe()
            leaf, space = facts["observation"], env.observation_space
            if (tuple(leaf["shape"]), leaf["dtype"]) != (space.shape, space.dtype):
                raise StaysInPython("its observation space is not the native env's")
            _play(handle, env, steps)
            return facts["plugin"]["used_kwargs"]
    except StaysInPython as refusal:
        raise StaysInPython(f"{native_id}: {refusal}") from None
    except Exception as error:
        raise StaysInPython(f"{native_id} could not be checked: {type(error).__name__}: {error}") from None

"""How the twin answers a call for a native env: on its real objects, with that env's state stored into them.

What the call changed goes back to the native worker. If that cannot take it, the pool is reshaped, and the
call is made again in a Python worker. Known classes' methods do nothing outside their objects, so that is safe.
"""

import contextlib
import copy
from collections.abc import Collection, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._core import Call
from envring._envs import calls, catalogue, core_states, cores, plain, states
from envring._envs.calls import layers
from envring._envs.recognition import StaysInPython, is_plain
from envring._envs.trials import bits
from envring._shared import pickling

# These methods' work shows outside the objects, or in what the native worker keeps for a Monitor.
_NEED_WORKERS = ("step", "close")
# The attributes that states.save() reads.
_SAVED = (
    "state", "last_u", "steps_beyond_terminated", "_elapsed_steps", "_np_random",
    "_np_random_seed", "s", "lastaction",
)  # fmt: skip


@contextlib.contextmanager
def borrowed(env: gym.Env) -> Iterator[None]:
    """Lends the env for a block. Afterwards each layer has the attributes that it had before."""
    before = [(vars(layer), dict(vars(layer))) for layer in layers(env)]
    try:
        yield
    finally:
        for attributes, kept in before:
            attributes.clear()
            attributes.update(kept)


def _runs_code(env: gym.Env, request: calls.Request) -> bool:
    """Whether the request calls a method, other than one that only reads."""
    kind = request[0]
    if request[1].startswith(("get_", "_get_", "has_", "state_vector")):
        return False
    return kind == Call.Method or (kind == Call.Invoke and callable(env.get_wrapper_attr(request[1])))


def _new_edits(
    env: gym.Env,
    before: list[dict[str, Any]],
    earlier: states.Edits,
    used: Collection[str],
    saved: Collection[str],
    resets: bool,
) -> states.Edits:
    """The attributes that have changed since `before`, but for those in `saved`, which travel as state.

    Raises StaysInPython for a change that the native worker cannot stand for.
    """
    edits = {}
    for height, (layer, old) in enumerate(reversed(list(zip(layers(env), before, strict=True)))):
        changing = catalogue.changing(layer)
        for name in {**old, **vars(layer)}:
            value = vars(layer).get(name, ...)
            if value is old.get(name, ...) or name == "_cached_spec":
                continue
            if name in changing and (resets or (name in saved and name in old)):
                continue
            is_kwarg = layer is env.unwrapped and name.lstrip("_") in used and name in cores.settings_of(layer)
            is_kwarg |= name == "_max_episode_steps" and name in old and type(value) is int and 0 < value < 2**32
            is_inert = ((height, name) in earlier and name != "_max_episode_steps") or not (
                name in old or hasattr(type(layer), name)
            )
            if (
                not (is_plain(value) and plain.fits(value))
                or not (is_kwarg or is_inert)
                or (layer is env.unwrapped and name in changing)
            ):
                raise StaysInPython(f"{type(layer).__name__}.{name} was changed")
            edits[height, name] = value
    return edits


def vet(env: gym.Env, edits: states.Edits, used: Collection[str]) -> None:
    """Raises StaysInPython unless the native worker can stand for these edits from a snapshot."""
    attributes = [dict(vars(layer)) for layer in layers(env)]
    if any(height not in range(len(attributes)) or name == "env" for height, name in edits):
        raise StaysInPython("the saved env has other wrappers")
    with borrowed(env):
        states.edit(env, edits)
        _new_edits(env, attributes, {}, used, (), False)


def visit(env: Any, whole: states.Whole, request: calls.Request, used: Collection[str]) -> states.Visited:
    """Makes one call on the env's objects. `used` names the kwargs that the native env reads. Raises StaysInPython."""
    with borrowed(env):
        core, was_reset = env.unwrapped, whole.saved["was_reset"]
        states.edit(env, whole.edits)
        if cores.is_mujoco(core) and core_states.differing_physics(core.model, whole.saved["parameters"]):
            core.model = copy.copy(core.model)
        states.resume(env, whole)
        runs_code = _runs_code(env, request)
        if not runs_code and request[0] not in calls.SETTERS:
            return states.Visited(pickling.to_trainer.dumps(calls.answer(env, request)))
        if runs_code and (request[1] in _NEED_WORKERS or (request[1] == "reset" and whole.saved["pending"])):
            raise StaysInPython(f"{request[1]}() was called")

        attributes, state = [dict(vars(layer)) for layer in layers(env)], states.save(env, whole.saved)
        outcome = states.Visited(pickling.to_trainer.dumps(calls.answer(env, request)))
        resets = runs_code and request[1].startswith("reset")
        edits = _new_edits(env, attributes, whole.edits, used, _SAVED if was_reset else (), resets)
        outcome.edits = {**whole.edits, **edits} if edits else None
        saved = states.save(env, whole.saved)
        changed = {key: saved[key] for key in saved if key != "kwargs" and bits(saved[key]) != bits(state[key])}
        outcome.parameters = {
            name: saved["parameters"][name]
            for _, name in edits
            if name in saved["parameters"] and np.ndim(saved["parameters"][name]) == 0
        }
        if was_reset and (changed or edits):
            outcome.saved, outcome.seed = {**whole.saved, **changed, "stream": saved["stream"]}, core._np_random_seed
        elif changed.keys() - {"parameters", "state", "steps"} or (runs_code and changed and not edits):
            raise StaysInPython("its state was changed before its first reset")
        return outcome

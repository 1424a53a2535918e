"""Makes the known layers of a stack step in C++, in the process that holds its objects.

Each gets a Step, which envring._envs.stack.switches leads to. The objects themselves get nothing, and keep all state.
"""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.stack import parity_check, switches
from envring._envs.stack.layers import label_of, layers
from envring._envs.stack.recognition import Plan, StaysInPython, full_name
from envring._envs.wrappers import known as wrappers
from envring._shared.foreign.envs import ForeignEnv
from envring._shared.patches import Lease
from envring._stack import Step

# Why each layer of a stack, from the outermost, does not run in C++.
Refusals = list[StaysInPython | None]

_NOT_WANTED = StaysInPython('backend="python" was asked for', False, "Leave out `backend`, and unset ENVRING_BACKEND.")


def _plan_for(layer: gym.Env) -> Plan:
    if isinstance(layer, gym.Wrapper):
        return wrappers.plan_for(layer)
    if family := registry.family_of(layer):
        return family.plan_for(layer)
    if found := registry.part_of(layer):
        plan = found[0].plan_for(layer)
        plan.calls_python = StaysInPython(found[1].text, False)
        return plan
    if isinstance(layer, ForeignEnv):
        raise StaysInPython(f"{layer.foreign_name} has a Python of its own", False)
    raise StaysInPython(f"{label_of(layer)} has no native env", False, "docs/cpp.md shows how to write one.")


def _configure(step: Step, plan: Plan) -> Step:
    watches = list({id(one): one for one in plan.watches}.values())
    step.configure(plan.layer, {**plan.settings, "leases": plan.leases}, watches)
    return step


def _unchecked(layer: gym.Env) -> Step:
    return _configure(Step(layer, None, sys.modules[__name__]), _plan_for(layer))


def _refusal(layer: gym.Env, error: Exception) -> StaysInPython:
    """Turns any error into a reason to stay in Python, since the layer works there."""
    if isinstance(error, StaysInPython):
        return error.with_traceback(None)
    return StaysInPython(f"{type(layer).__name__} cannot run natively: {type(error).__name__}: {error}")


def look_at(step: Step) -> StaysInPython | None:
    """Gives the Step the native layer that fits its object now, if any. Returns why any part stays in Python."""
    layer, cls = step.layer, type(step.layer)
    try:
        plan = _plan_for(layer)
        if known := wrappers.known(layer):
            parity_check.check_wrapper(cls, known, _unchecked)
        elif family := registry.family_of(layer):
            parity_check.check_layer(cls, plan.variety, lambda: family.specimens(layer), _unchecked)
        elif found := registry.part_of(layer):
            parity_check.check_layer(found[1].base, (), lambda: found[0].specimens(layer), _unchecked)
        _configure(step, plan)
    except Exception as error:
        step.drop()
        return _refusal(layer, error)
    return plan.calls_python


def _switch(layer: gym.Env) -> list[Lease] | None:
    """Has its methods lead to its Step. None if it can have no Step."""
    if family := registry.family_of(layer):
        return switches.install(type(layer), family.methods) if family.methods else None
    if found := registry.part_of(layer):
        return switches.install(found[1].base, found[1].methods, is_a_base=True)
    return switches.install(type(layer), ("step",)) if wrappers.known(layer) else None


def _is_native_already(layer: gym.Env) -> bool:
    family = registry.family_of(layer)
    return family is not None and not family.methods


def _why_unknown(layer: gym.Env) -> StaysInPython | None:
    try:
        return None if _is_native_already(layer) else _plan_for(layer).calls_python
    except Exception as error:
        return _refusal(layer, error)


def why_not_known(env: gym.Env) -> StaysInPython | None:
    """Why a step of `env` may run code that we do not know, or None if all of it is known, native or not."""
    return next(filter(None, map(_why_unknown, layers(env))), None)


class Fuser:
    """Makes stacks step natively for as long as the Fuser lives. Unless `wanted`, it changes none."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted
        self._leases: dict[type, list[Lease]] = {}
        self._steps: dict[int, list[Step | None]] = {}

    def fuse(self, index: int, env: gym.Env) -> Refusals:
        """Fuses the stack as it is now, in place of any earlier stack with that index. Returns its refusals."""
        stack = list(layers(env))
        if not self.wanted:
            return [_NOT_WANTED for _ in stack]
        steps: list[Step | None] = [None]
        for layer in reversed(stack):
            if (leases := _switch(layer)) is not None:
                self._leases[type(layer)] = leases
                steps.insert(0, Step(layer, steps[0], sys.modules[__name__]))
            else:
                steps.insert(0, None)
        self._steps[index] = steps
        return [look_at(step) if step else _why_unknown(layer) for layer, step in zip(stack, steps, strict=False)]

    def drop(self, index: int) -> None:
        self._steps.pop(index, None)


def check_usual_wrappers() -> None:
    """Checks the wrappers that gym.make() and make_vec_env() add, so that the forks of this process need not."""
    for cls in wrappers.usual_classes():
        with contextlib.suppress(StaysInPython):
            parity_check.check_wrapper(cls, wrappers.KNOWN[full_name(cls)], _unchecked)


def worst(stacks: Iterable[Refusals]) -> StaysInPython | None:
    """The refusal to report: a surprising one if there is any, and among those the innermost."""
    found = (why for refusals in stacks for why in reversed(refusals) if why)
    return max(found, key=lambda why: why.surprising, default=None)


def unpack(result: Any) -> tuple[Any, ...]:
    """Unpacks a step's result into its five values. A Step calls this function and finish()."""
    observation, reward, terminated, truncated, info = result
    return observation, reward, terminated, truncated, info


class _Stepped:
    """Stands in for an env that has taken its step already."""

    def __init__(self, env: gym.Env, result: Any) -> None:
        self._env, self._result = env, result

    def step(self, _action: Any) -> Any:
        return self._result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def finish(wrapper: Any, action: Any, result: Any) -> Any:
    env = wrapper.env
    wrapper.env = _Stepped(env, result)
    try:
        return type(wrapper).step(wrapper, action)
    finally:
        wrapper.env = env

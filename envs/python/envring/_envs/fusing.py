"""Makes the known layers of a stack step in C++, in the process that holds its objects.

The top object of each run of known layers gets a Step as its own `step`. The objects keep all state,
and copies and pickles of them are free of envring.
"""

import functools
import sys
from typing import Any

import gymnasium as gym
from envring._envs import catalogue, cores, trials, wrappers
from envring._envs.calls import layers
from envring._envs.plugin_env import PluginEnv
from envring._envs.recognition import FUSED, Plan, StaysInPython, attributes_of
from envring._stack import Step


def plan_for(layer: gym.Env) -> Plan:
    """Raises StaysInPython."""
    return (wrappers if isinstance(layer, gym.Wrapper) else cores).plan_for(layer)


def _configure(step: Step, plan: Plan) -> Step:
    try:
        step.configure(plan.layer, plan.settings, list({id(one): one for one in plan.watches}.values()))
    except Exception as error:
        raise StaysInPython(f"{type(step.__self__).__name__} cannot run natively: {error}") from None
    return step


def _unchecked(layer: gym.Env) -> Step:
    return _configure(Step(layer, None, sys.modules[__name__]), plan_for(layer))


def _checked_plan(layer: gym.Env) -> Plan:
    plan = plan_for(layer)
    if known := wrappers.known(layer):
        trials.check_wrapper(type(layer), known, _unchecked)
    else:
        trials.check_core(layer, plan.settings["signature"], _unchecked)
    return plan


def _is_known(layer: gym.Env) -> bool:
    return bool(wrappers.known(layer) or catalogue.native_id(layer))


def _reduce(layer: gym.Env, protocol: int) -> Any:
    reduced: Any = type(layer).__reduce_ex__(layer, protocol)
    if len(reduced) < 3 or not isinstance(reduced[2], dict):
        return reduced
    ours = vars(layer).keys() - attributes_of(layer).keys()
    return (*reduced[:2], {name: value for name, value in reduced[2].items() if name not in ours}, *reduced[3:])


def _install(step: Step | None) -> None:
    if step is not None and "step" not in vars(layer := step.__self__):
        vars(layer).update(step=step, __reduce_ex__=functools.partial(_reduce, layer))


def look_at(step: Step) -> StaysInPython | None:
    """Gives the Step the layer that fits its object now, if there is one. Returns why any of it is Python."""
    try:
        plan = _checked_plan(step.__self__)
        _configure(step, plan)
    except StaysInPython as refusal:
        step.drop()
        _install(step.below)  # which Python code now calls
        return refusal.with_traceback(None)
    return plan.calls_python


def fuse(env: gym.Env) -> list[StaysInPython | None]:
    """Returns why each layer, from the outermost, does not run in C++. It may be called again."""
    stack = list(layers(env))
    steps: list[Step | None] = [None] * (len(stack) + 1)
    for depth, layer in enumerate(stack):
        if _is_known(layer):
            above, own = steps[depth - 1], vars(layer).get("step")
            linked = above.below if above and above.below and above.below.__self__ is layer else None
            steps[depth] = linked or (own if isinstance(own, Step) and own.__self__ is layer else _chain(layer))
            if not linked:
                _install(steps[depth])
    return [look_at(step) if step else _why_unknown(layer) for layer, step in zip(stack, steps, strict=False)]


def _chain(layer: gym.Env) -> Step:
    below = _chain(layer.env) if isinstance(layer, gym.Wrapper) and _is_known(layer.env) else None
    return Step(layer, below, sys.modules[__name__])


def _why_unknown(layer: gym.Env) -> StaysInPython | None:
    try:
        if type(layer) is not PluginEnv:
            plan_for(layer)
    except StaysInPython as refusal:
        return refusal.with_traceback(None)
    return None


def unfuse(env: gym.Env) -> None:
    for layer in filter(_is_known, layers(env)):
        if isinstance(vars(layer).get("step"), Step):
            for name in FUSED:
                vars(layer).pop(name, None)


def unpack(result: Any) -> tuple[Any, ...]:
    """For a Step, as is the next."""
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

"""Steps a stack without making its observation.

The outermost layer that can put its observation off is the *source*. Each layer above it must be on one of two lists:
those that never look at an observation, and those that only compute a function of it.
"""

import copy
import functools
from typing import Any

import gymnasium as gym
from envring._envs.chunks.later import DrawLater, DrawnAtOnce, Later, StepLater, check_keepable, is_from
from envring._envs.families import registry
from envring._envs.monitor_logs import MONITOR
from envring._envs.stack.layers import layers, replaced, set_or_drop
from envring._envs.stack.recognition import full_name
from envring._envs.wrappers import formulas, known


def _gymnasiums(module: str, *names: str) -> set[str]:
    return {f"gymnasium.wrappers.{module}.{name}" for name in names}


_BLIND = {
    *_gymnasiums("common", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "TimeLimit"),
    *_gymnasiums("stateful_reward", "NormalizeReward"),
    *_gymnasiums("transform_action", "ClipAction", "RescaleAction", "TransformAction"),
    *_gymnasiums("transform_reward", "ClipReward", "TransformReward"),
    known.ZOO_TIME_LIMIT,
    MONITOR,
}
_STATELESS = _gymnasiums(
    "transform_observation",
    *(f"{verb}Observation" for verb in ("Dtype", "Filter", "Flatten", "Grayscale", "Rescale", "Reshape", "Resize")),
)


class _Stepping:
    """Stands in for the env under a wrapper, during one step."""

    def __init__(self, env: gym.Env, step: Any) -> None:
        self._env, self.step = env, step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)


def step_for(env: gym.Env, keeps: bool, after_checks: bool = False) -> StepLater:
    """The step of the stack as it is now, or will be after Gymnasium's checks. Raises DrawnAtOnce.

    `keeps` says whether it will be told to keep a moment.
    """
    stack = list(layers(env))
    for depth, layer in enumerate(stack):
        if step := _as_a_source(layer, keeps):
            flags = (
                vars(one).get(flag, True) for one in stack[:depth] for flag in ("checked_step", "checked_data_reuse")
            )
            if not (after_checks or all(flags)):
                raise DrawnAtOnce("Gymnasium checks those of the first two steps")
            takes_hooks = not getattr(step, "leaves_old_frames", False)
            return functools.reduce(functools.partial(_over, takes_hooks), reversed(stack[:depth]), step)
    name = type(stack[-1]).__name__
    raise DrawnAtOnce(f"envring knows no way to skip those of {name}. It can have an envring_step()")


def _has_only_hooks(wrapper: Any) -> bool:
    """Whether its own code gets nothing but an action or a reward."""
    return any(is_from(wrapper, "step", f"gymnasium.core.{kind}Wrapper") for kind in ("", "Action", "Reward"))


def _check_returned(later: Any, layer: Any, method: str) -> Later:
    if not callable(later):
        raise TypeError(
            f"{type(layer).__name__}.{method}() must give a function that draws, got {type(later).__name__}"
        )
    return later


def _opts_in(layer: Any, method: str) -> bool:
    """A subclass with a method of its own does not inherit the promise that its parent has made."""
    owners = (vars(cls) for cls in type(layer).__mro__)
    owner = next((one for one in owners if method in one or f"envring_{method}" in one), ())
    return f"envring_{method}" in owner and method not in getattr(layer, "__dict__", ())


def _as_a_source(layer: Any, keeps: bool) -> StepLater | None:
    def step_by_promise(action: Any, _: bool) -> tuple[Any, ...]:
        later, *outcome = layer.envring_step(action)
        return _check_returned(later, layer, "envring_step"), *outcome

    if _opts_in(layer, "step"):
        return step_by_promise
    if type(layer) is gym.wrappers.AddRenderObservation and {"step", "render"}.isdisjoint(vars(layer)):
        return functools.partial(_step_and_draw_later, layer, _drawing_of(layer.env, keeps))
    return next(filter(None, (family.step_later(layer, keeps) for family in registry.FAMILIES)), None)


def _drawing_of(env: gym.Env, keeps: bool) -> DrawLater:
    """A render() may draw a random number, or leave a trail. So only those that are known are put off."""
    drawing = (one for one in layers(env) if not is_from(one, "render", "gymnasium.core.Wrapper"))
    layer: Any = next(one for one in drawing if not known.is_passive(one))
    if _opts_in(layer, "render"):
        return lambda _: _check_returned(layer.envring_render(), layer, "envring_render")
    draw = next(filter(None, (family.draw_later(layer, keeps) for family in registry.FAMILIES)), None)
    if draw is None:
        raise DrawnAtOnce(f"{type(layer).__name__}.render() may change later steps. It can have an envring_render()")
    for one in layers(env) if keeps else ():
        if not _has_only_hooks(one):
            check_keepable(one)
    return draw


def _step_and_draw_later(wrapper: Any, draw_later: DrawLater, action: Any, keeps: bool) -> tuple[Any, ...]:
    observation, *outcome = wrapper.env.step(action)
    observation, draw = copy.deepcopy(observation) if keeps else observation, draw_later(keeps)

    def later() -> Any:
        set_or_drop(wrapper, "render", draw)
        try:
            return wrapper.observation(observation)
        finally:
            set_or_drop(wrapper, "render", ...)

    return later, *outcome


def _over(takes_hooks: bool, below: StepLater, wrapper: Any) -> StepLater:
    name = full_name(type(wrapper))

    def step_blindly(action: Any, keeps: bool) -> tuple[Any, ...]:
        with replaced(wrapper, "env", _Stepping(wrapper.env, lambda action: below(action, keeps))):
            return wrapper.step(action)

    def step_and_compute_later(action: Any, keeps: bool) -> tuple[Any, ...]:
        later, *outcome = below(action, keeps)
        return lambda: wrapper.observation(later()), *outcome

    if {"step", "observation"}.isdisjoint(vars(wrapper)):
        if name in _BLIND or (takes_hooks and _has_only_hooks(wrapper)):
            return step_blindly
        is_a_function = type(wrapper) is gym.wrappers.TransformObservation
        if name in _STATELESS or (is_a_function and formulas.is_stateless(wrapper.func)):
            return step_and_compute_later
    advice = "Use `history`" if "FrameStack" in name else "Put it outside ActionChunks, or under AddRenderObservation"
    raise DrawnAtOnce(f"{type(wrapper).__name__} may need each one. {advice}")

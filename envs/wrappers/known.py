"""The wrappers that have a native layer in envs/wrappers/, and how each is recognised."""

import sys
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.families import registry
from envring._envs.monitor_logs import MONITOR
from envring._envs.stack.layers import wrappers_of
from envring._envs.stack.recognition import KnownWrapper as Known
from envring._envs.stack.recognition import Plan, StaysInPython, follow, full_name, own_function, passive, watched
from envring._envs.wrappers import formulas


def _transform(wrapper: Any, plan: Plan) -> None:
    plan.watches.append((vars(wrapper), "func"))
    plan.settings["formula"] = formulas.prove(wrapper.func, plan.watches)
    if plan.settings["formula"] is None:
        plan.calls_python = StaysInPython(
            f"{type(wrapper).__name__}'s function is not plainly a clip or a scaling",
            False,
            "A function runs in C++ if it only uses np.clip, + - * / and constants.",
        )


def _need_a_box(wrapper: Any, space: gym.Space) -> None:
    if type(space) is not gym.spaces.Box:
        raise StaysInPython(f"{type(wrapper).__name__} is native only over a Box", False)


def _space_of(env: Any, name: str, plan: Plan) -> Any:
    """Finds and watches a space that a wrapper reads in each step. A wrapper with none asks the layer under it."""
    while getattr(type(env), name, None) is getattr(gym.Wrapper, name):
        if (own := watched(env, f"_{name}", plan)) is not None:
            return own
        env = watched(env, "env", plan)
    return watched(env, name, plan)


def _clip_action(wrapper: Any, plan: Plan) -> None:
    space = _space_of(own_function(wrapper, plan)["env"], "action_space", plan)
    low, high = (watched(space, name, plan) for name in ("low", "high"))
    plan.settings["formula"] = [(int(formulas.Operation.AT_LEAST), low), (int(formulas.Operation.AT_MOST), high)]


def _flatten(wrapper: Any, plan: Plan) -> None:
    space = _space_of(own_function(wrapper, plan)["env"], "observation_space", plan)
    _need_a_box(wrapper, space)
    plan.settings["dtype"] = watched(space, "dtype", plan)


def _dtype(wrapper: Any, plan: Plan) -> None:
    closure = own_function(wrapper, plan)
    plan.settings["type"] = closure["dtype"] if "dtype" in closure else closure["new_observation_space"].dtype.type


def _normalize(wrapper: Any, plan: Plan) -> None:
    cls = plan.settings["RunningMeanStd"] = sys.modules["gymnasium.wrappers.utils"].RunningMeanStd
    if cls.__module__ != "gymnasium.wrappers.utils":
        raise StaysInPython("Gymnasium's RunningMeanStd has been replaced")
    follow(object.__new__(cls), plan.watches, "update")


def _time_aware(wrapper: Any, plan: Plan) -> None:
    space = wrapper.env.observation_space
    _need_a_box(wrapper, space)
    own_function(wrapper, plan, "_append_data_func")
    # Read the settings from the closures, since a step never reads the attributes `flatten` and `normalize_time`.
    plan.settings["normalize"] = bool(own_function(wrapper, plan, "_time_preprocess_func"))
    whole = own_function(wrapper, plan, "_obs_postprocess_func").get("observation_space")
    plan.settings.update(flatten=whole is not None, dtype=(space if whole is None else whole["obs"]).dtype)


def _over_a_box(wrapper: Any, plan: Plan) -> None:
    _need_a_box(wrapper, wrapper.env.observation_space)


def _moments(name: str) -> tuple[str, ...]:
    return (f"{name}.mean", f"{name}.var", f"{name}.count", "_update_running_mean")


_SCALED = (lambda x: np.clip(0.7 * x + 0.1, -0.5, 0.5),)
_TIME_LIMIT = Known("TimeLimit", state=("_elapsed_steps", "_max_episode_steps"), specimens=((3,),))
_GYMNASIUM = {
    "common.OrderEnforcing": Known("Passive", passive("_has_reset"), ("_has_reset",)),
    "common.PassiveEnvChecker": Known(
        "Passive",
        passive("checked_step", "checked_data_reuse"),
        counters=("checked_data_reuse", "checked_render", "checked_reset", "checked_step"),
    ),
    "common.RecordEpisodeStatistics": Known(
        "RecordEpisodeStatistics",
        state=("episode_returns", "episode_lengths", "episode_count", "return_queue", "length_queue", "time_queue"),
    ),
    "common.TimeLimit": _TIME_LIMIT,
    "stateful_observation.FrameStackObservation": Known(
        "FrameStackObservation", _over_a_box, ("obs_queue", "padding_value"), ((3,),)
    ),
    "stateful_observation.NormalizeObservation": Known("NormalizeObservation", _normalize, _moments("obs_rms")),
    "stateful_observation.TimeAwareObservation": Known(
        "TimeAwareObservation", _time_aware, ("timesteps",), ((True, False), (True, True), (False, True))
    ),
    "stateful_reward.NormalizeReward": Known(
        "NormalizeReward", _normalize, ("discounted_reward", *_moments("return_rms"))
    ),
    "transform_action.ClipAction": Known("TransformAction", _clip_action),
    "transform_action.RescaleAction": Known("TransformAction", _transform, specimens=((-0.3, 2.0),)),
    "transform_action.TransformAction": Known("TransformAction", _transform, specimens=((*_SCALED, None),)),
    "transform_observation.DtypeObservation": Known("DtypeObservation", _dtype, specimens=((np.float32,),)),
    "transform_observation.FlattenObservation": Known("FlattenObservation", _flatten),
    "transform_observation.RescaleObservation": Known("TransformObservation", _transform, specimens=((-0.3, 2.0),)),
    "transform_observation.TransformObservation": Known(
        "TransformObservation", _transform, specimens=((*_SCALED, None),)
    ),
    "transform_reward.ClipReward": Known("TransformReward", _transform, specimens=((-0.5, 0.5), (None, 0))),
    "transform_reward.TransformReward": Known("TransformReward", _transform, specimens=(_SCALED,)),
}
_CHECKERS = ("gymnasium.wrappers.common.OrderEnforcing", "gymnasium.wrappers.common.PassiveEnvChecker")
ZOO_TIME_LIMIT = "rl_zoo3.gym_patches.PatchedTimeLimit"
# The known wrappers, by their class's full name.
KNOWN = {
    **{f"gymnasium.wrappers.{name}": known for name, known in _GYMNASIUM.items()},
    **{name: known for family in registry.FAMILIES for name, known in family.wrappers.items()},
    MONITOR: Known(
        "Monitor",
        state=("rewards", "needs_reset"),
        counters=(
            "current_reset_info",
            "episode_lengths",
            "episode_returns",
            "episode_times",
            "results_writer",
            "t_start",
            "total_steps",
        ),
    ),
    ZOO_TIME_LIMIT: _TIME_LIMIT,
    "sb3_contrib.common.wrappers.time_feature.TimeFeatureWrapper": Known(
        "TimeFeature", _over_a_box, ("_current_step",), ((7, False), (7, True))
    ),
}


def known(wrapper: Any) -> Known | None:
    return KNOWN.get(full_name(type(wrapper)))


def is_passive(wrapper: Any) -> bool:
    """Whether it is one of the two wrappers of gym.make() that only check what passes."""
    return full_name(type(wrapper)) in _CHECKERS


def is_time_limit(wrapper: Any) -> bool:
    return known(wrapper) is _TIME_LIMIT


def is_standard(wrapper: Any) -> bool:
    """Whether gym.make() adds this wrapper."""
    return is_passive(wrapper) or is_time_limit(wrapper)


def usual_classes() -> list[type]:
    """The standard ones, and SB3's Monitor if that is imported."""
    home, _, name = MONITOR.rpartition(".")
    standard = [gym.wrappers.PassiveEnvChecker, gym.wrappers.OrderEnforcing, gym.wrappers.TimeLimit]
    return [*standard, *([getattr(sys.modules[home], name)] if home in sys.modules else [])]


def first_unusual(env: gym.Env) -> str | None:
    """The name of the first wrapper that is neither standard nor an outermost Monitor."""
    others = (one for one in wrappers_of(env) if not is_standard(one))
    return next((type(one).__name__ for one in others if one is not env or full_name(type(one)) != MONITOR), None)


def plan_for(wrapper: Any) -> Plan:
    """The plan for stepping `wrapper` natively, or raises StaysInPython."""
    entry = known(wrapper)
    if entry is None:
        raise StaysInPython(
            f"the wrapper {type(wrapper).__name__} has no native layer",
            False,
            "Only its own code runs in Python. docs/envs.md lists the wrappers that are native.",
        )
    plan = Plan(entry.layer, [])
    follow(wrapper, plan.watches)
    entry.prepare(wrapper, plan)
    return plan

"""The wrappers that have a native layer in envs/wrappers/, and how each is recognised."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import atari, formulas
from envring._envs.monitor_logs import MONITOR
from envring._envs.recognition import Plan, StaysInPython, follow, full_name, own_function, watched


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


def _passive(*flags: str) -> Callable[[Any, Plan], None]:
    return lambda wrapper, plan: plan.settings.update(flags=tuple(flag for flag in flags if flag in vars(wrapper)))


@dataclasses.dataclass(frozen=True)
class Known:
    layer: str
    # Adds to the plan, or raises StaysInPython.
    prepare: Callable[[Any, Plan], None] = lambda wrapper, plan: None
    # The attributes that later steps depend on, for snapshots.
    state: tuple[str, ...] = ()
    # The arguments with which the installed class is checked, after the env.
    specimens: tuple[tuple[Any, ...], ...] = ((),)
    over_images: bool = False  # whether the check's env must be like an Atari game


def _moments(name: str) -> tuple[str, ...]:
    return (f"{name}.mean", f"{name}.var", f"{name}.count", "_update_running_mean")


_SCALED = (lambda x: np.clip(0.7 * x + 0.1, -0.5, 0.5),)
_TIME_LIMIT = Known("TimeLimit", state=("_elapsed_steps", "_max_episode_steps"), specimens=((3,),))
_GYMNASIUM = {
    "atari_preprocessing.AtariPreprocessing": Known(
        "AtariPreprocessing",
        atari.preprocessing,
        ("obs_buffer", "lives", "game_over"),
        ((3, 4, 9), (0, 2, (9, 8), True, False), (0, 1, 9, False, True, True, True)),
        True,
    ),
    "common.OrderEnforcing": Known("Passive", _passive("_has_reset"), ("_has_reset",)),
    "common.PassiveEnvChecker": Known("Passive", _passive("checked_step", "checked_data_reuse")),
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
    "transform_observation.GrayscaleObservation": Known(
        "GrayscaleObservation", atari.grayscale_observation, specimens=((False,), (True,)), over_images=True
    ),
    "transform_observation.ResizeObservation": Known(
        "Resize", atari.resize_observation, specimens=(((8, 9),),), over_images=True
    ),
    "transform_observation.RescaleObservation": Known("TransformObservation", _transform, specimens=((-0.3, 2.0),)),
    "transform_observation.TransformObservation": Known(
        "TransformObservation", _transform, specimens=((*_SCALED, None),)
    ),
    "transform_reward.ClipReward": Known("TransformReward", _transform, specimens=((-0.5, 0.5), (None, 0))),
    "transform_reward.TransformReward": Known("TransformReward", _transform, specimens=(_SCALED,)),
}
_SB3_ATARI = {
    "AtariWrapper": Known("Passive", _passive(), specimens=((3, 2, 9),)),
    "ClipRewardEnv": Known("RewardSign"),
    "EpisodicLifeEnv": Known("EpisodicLife", state=("lives", "was_real_done")),
    "FireResetEnv": Known("Passive", _passive()),
    "MaxAndSkipEnv": Known("MaxAndSkip", state=("_obs_buffer",), specimens=((4,), (1,))),
    "NoopResetEnv": Known("Passive", _passive(), specimens=((3,),)),
    "StickyActionEnv": Known("StickyAction", state=("_sticky_action",), specimens=((0.5,),)),
    "WarpFrame": Known("Resize", atari.warp_frame, specimens=((9, 8),)),
}
ZOO_TIME_LIMIT = "rl_zoo3.gym_patches.PatchedTimeLimit"
# The known wrappers, by their class's full name.
KNOWN = {
    **{f"gymnasium.wrappers.{name}": known for name, known in _GYMNASIUM.items()},
    **{
        f"stable_baselines3.common.atari_wrappers.{name}": dataclasses.replace(known, over_images=True)
        for name, known in _SB3_ATARI.items()
    },
    MONITOR: Known("Monitor", state=("rewards", "needs_reset")),
    ZOO_TIME_LIMIT: _TIME_LIMIT,
    "sb3_contrib.common.wrappers.time_feature.TimeFeatureWrapper": Known(
        "TimeFeature", _over_a_box, ("_current_step",), ((7, False), (7, True))
    ),
}


def known(wrapper: Any) -> Known | None:
    return KNOWN.get(full_name(type(wrapper)))


def plan_for(wrapper: Any) -> Plan:
    """The plan for stepping `wrapper` natively, or raises StaysInPython."""
    entry = known(wrapper)
    if entry is None:
        raise StaysInPython(
            f"the wrapper {type(wrapper).__name__} has no native layer",
            False,
            "Only its own code runs in Python. docs/wrappers.md lists the wrappers that are native.",
        )
    plan = Plan(entry.layer, [])
    follow(wrapper, plan.watches)
    entry.prepare(wrapper, plan)
    return plan

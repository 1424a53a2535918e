"""The settings with which the peers that have an Atari of their own do the work of a given env."""

import math
from typing import Any

import gymnasium as gym

from envring._envs.stack.layers import layers

# EnvPool's names for the AtariVectorEnv settings that it names differently, or None for those that it lacks.
_ENVPOOL = {"frameskip": "frame_skip", "grayscale": "gray_scale", "reward_clipping": "reward_clip", "maxpool": None}


def settings_of(env: gym.Env) -> dict[str, Any] | None:
    """The AtariVectorEnv settings that match `env`.

    None unless it observes a game's screen, with a fixed number of frames in a step.
    """
    core = vars(env.unwrapped)
    if type(env.unwrapped).__name__ != "AtariEnv" or core["_obs_type"] == "ram" or type(core["_frameskip"]) is not int:
        return None
    stack = {type(layer).__name__: vars(layer) for layer in layers(env)}

    def each(name: str) -> list[Any]:
        return [own[name] for own in stack.values() if name in own]

    shape = (env.observation_space.shape or ())[bool(each("stack_size")) :]
    if len(shape) < 2 or core["continuous"]:
        return None
    skips = each("_skip") + each("frame_skip")
    return {
        "game": core["_game"],
        "frameskip": core["_frameskip"] * math.prod(skips),
        "maxpool": bool(skips),
        "img_height": shape[0],
        "img_width": shape[1],
        "grayscale": shape[2:] != (3,),
        "stack_num": math.prod(each("stack_size")),
        "noop_max": max([1, *each("noop_max")]),
        "episodic_life": "EpisodicLifeEnv" in stack or any(each("terminal_on_life_loss")),
        "use_fire_reset": "FireResetEnv" in stack,
        "reward_clipping": "ClipRewardEnv" in stack,
        "repeat_action_probability": core["ale"].getFloat("repeat_action_probability"),
    }


def for_envpool(settings: dict[str, Any]) -> dict[str, Any]:
    renamed = {_ENVPOOL.get(name, name): value for name, value in settings.items()}
    game = renamed.pop("game").title().replace("_", "")
    return {"env_id": f"{game}-v5", **{name: value for name, value in renamed.items() if name}}

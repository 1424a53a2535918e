"""Which of Gymnasium's classes have a native env, and which of their attributes change as they run."""

import re

import gymnasium as gym

_CLASSIC = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1"}
_MUJOCO = {
    "ant": "Ant",
    "half_cheetah": "HalfCheetah",
    "hopper": "Hopper",
    "humanoid": "Humanoid",
    "swimmer": "Swimmer",
    "walker2d": "Walker2d",
}

# A reset overwrites these, or they only count. The twin's are not the native env's.
CHANGING = frozenset({
    "data", "state", "last_u", "steps_beyond_terminated", "goal", "goal_pos", "cylinder_pos",
    "_np_random", "_np_random_seed", "screen", "surf", "clock", "isopen", "mujoco_renderer",
    "_elapsed_steps", "_has_reset", "_cached_spec", "_previous_data", "close_called",
    "checked_reset", "checked_step", "checked_render", "checked_data_reuse",
    "rewards", "needs_reset", "episode_returns", "episode_lengths", "episode_times", "total_steps",
    "current_reset_info", "results_writer", "t_start",
})  # fmt: skip

# These have no bearing on a step or a reset, or reach the native env in another way.
INERT = frozenset({
    "_ezpickle_args", "_ezpickle_kwargs", "action_space", "observation_space", "metadata", "spec",
    "render_mode", "width", "height", "camera_id", "camera_name", "screen_width", "screen_height",
    "screen_dim", "fullpath", "model", "observation_structure",
})  # fmt: skip


def native_id(env: gym.Env) -> str | None:
    """The id of the native env that equals this unwrapped one, which must not be of a subclass."""
    module = type(env).__module__
    if not type(env).__name__.endswith("Env") or "Vector" in type(env).__name__:
        return None
    if match := re.fullmatch(r"gymnasium\.envs\.mujoco\.(\w+)_v([45])", module):
        return f"{_MUJOCO[match[1]]}-v{match[2]}" if match[1] in _MUJOCO else None
    return (
        _CLASSIC.get(module.removeprefix("gymnasium.envs.classic_control."))
        if module.startswith("gymnasium.")
        else None
    )

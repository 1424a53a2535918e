"""Which of Gymnasium's classes have a native env, and which of their attributes change as they run."""

import gymnasium as gym

_CLASSIC = {
    "acrobot": "Acrobot-v1",
    "cartpole": "CartPole-v1",
    "continuous_mountain_car": "MountainCarContinuous-v0",
    "mountain_car": "MountainCar-v0",
    "pendulum": "Pendulum-v1",
}
_MUJOCO = {
    "ant": "Ant",
    "half_cheetah": "HalfCheetah",
    "hopper": "Hopper",
    "humanoid": "Humanoid",
    "humanoidstandup": "HumanoidStandup",
    "inverted_double_pendulum": "InvertedDoublePendulum",
    "inverted_pendulum": "InvertedPendulum",
    "reacher": "Reacher",
    "swimmer": "Swimmer",
    "walker2d": "Walker2d",
}
# The native env's id, by the module of Gymnasium's class.
NATIVE_IDS = {
    **{f"gymnasium.envs.classic_control.{module}": env_id for module, env_id in _CLASSIC.items()},
    **{f"gymnasium.envs.mujoco.{module}_v{v}": f"{name}-v{v}" for module, name in _MUJOCO.items() for v in (4, 5)},
    "gymnasium.envs.mujoco.pusher_v5": "Pusher-v5",
}

# The one native env that stands for all envs which are a table of transitions.
TABLE = "Table-v0"
_TABLES = {f"gymnasium.envs.toy_text.{module}": TABLE for module in ("cliffwalking", "frozen_lake", "taxi")}

# Attributes that a reset overwrites, or that only count. Their values in the twin are not those of the native env.
_CHANGING = frozenset({
    "data", "state", "last_u", "steps_beyond_terminated", "goal", "goal_pos", "cylinder_pos",
    "_np_random", "_np_random_seed", "screen", "surf", "clock", "isopen", "mujoco_renderer",
    "_elapsed_steps", "_has_reset", "_cached_spec", "_previous_data", "close_called",
    "checked_reset", "checked_step", "checked_render", "checked_data_reuse",
    "rewards", "needs_reset", "episode_returns", "episode_lengths", "episode_times", "total_steps",
    "current_reset_info", "results_writer", "t_start",
})  # fmt: skip

# Attributes that have no bearing on a step or a reset, or reach the native env in another way.
INERT = frozenset({
    "_ezpickle_args", "_ezpickle_kwargs", "action_space", "observation_space", "metadata", "spec",
    "render_mode", "width", "height", "camera_id", "camera_name", "screen_width", "screen_height",
    "screen_dim", "fullpath", "model", "observation_structure",
})  # fmt: skip


def changing(layer: gym.Env) -> frozenset[str]:
    if native_id(layer) != TABLE:
        return _CHANGING
    images = (name for name in vars(layer) if name.endswith(("_img", "_imgs", "_images")))
    return _CHANGING | {"s", "lastaction", "taxi_orientation", "window", "window_surface", *images}


def native_id(env: gym.Env) -> str | None:
    """The id of the native env that equals this unwrapped one, which must not be of a subclass."""
    cls = type(env)
    found = NATIVE_IDS.get(cls.__module__) or _TABLES.get(cls.__module__)
    return found if cls.__name__.endswith("Env") and "Vector" not in cls.__name__ else None

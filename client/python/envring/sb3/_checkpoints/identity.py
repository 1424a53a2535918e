"""How a run was made, which tells it from another. What changes later, or is drawn at random, is no part of it."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from envring._envs.saving.making import NO_BEARING, Description, described, parameters_of
from envring.sb3._checkpoints.envs import records_video
from envring.sb3._checkpoints.pools import Pool
from envring.sb3._layers import layers_of

Identity = dict[str, Description]


def _settings_of(obj: Any) -> Identity:
    """The attributes that are named as the arguments of its class. Of a schedule, of() takes the values."""
    names = (name for name in parameters_of(type(obj)) if name not in (*NO_BEARING, "env", "policy", "venv"))
    own = {name.lstrip("_"): value for name, value in vars(obj).items()} if isinstance(obj, VecEnv) else {}
    own |= vars(obj)
    values = {name: own[name] for name in names if name in own}
    return {
        name: repr(value) if isinstance(value, int | float | str | tuple | None) else described(value)
        for name, value in values.items()
        if name not in ("clip_range", "clip_range_vf", "learning_rate") or not callable(value)
    }


def _network_of(policy: Any) -> str:
    modules = (module for module in getattr(policy, "modules", tuple)() if not list(module.children()))
    shapes = (
        (type(one).__name__, "x".join(map(str, getattr(getattr(one, "weight", 0), "shape", ())))) for one in modules
    )
    return f"{type(policy).__name__} ({', '.join(map(''.join, shapes))})"


def of(model: Any, pool: Pool) -> Identity:
    *wrappers, envs = (layer for layer in layers_of(model.env) if not records_video(layer))
    (spec,) = envs.get_attr("spec", [0])
    found: Identity = {
        "algorithm": type(model).__name__,
        "number of envs": str(model.n_envs),
        "observation space": f"{type(model.observation_space).__name__} {model.observation_space.shape}",
        "action space": str(model.action_space),
        "time limit": str(getattr(spec, "max_episode_steps", None)),
        "vector wrappers": str([type(wrapper).__name__ for wrapper in wrappers]),
        "policy": _network_of(model.policy),
        **_settings_of(model),
    }
    for name in ("lr_schedule", "clip_range", "clip_range_vf"):
        if callable(schedule := vars(model).get(name)):
            found[f"{name} at the start and half way"] = f"{float(schedule(1.0)):.6g} and {float(schedule(0.5)):.6g}"
    if optimizer := vars(model.policy).get("optimizer"):
        found["optimizer"] = described(type(optimizer))
    found["number of timesteps at the start"] = str(model.num_timesteps)
    for wrapper in wrappers:
        found |= {f"{type(wrapper).__name__}.{name}": value for name, value in _settings_of(wrapper).items()}
    return found | pool.settings()


def _difference(name: str, ours: Description, saved: Description, unchecked: Container[str]) -> str | None:
    if ours is None or saved is None or name.replace(" ", ".").rpartition(".")[2] in unchecked:
        return None
    if isinstance(ours, dict) and isinstance(saved, dict):
        parts = ((f"{name}.{key}", ours.get(key, "not given"), saved.get(key, "not given")) for key in ours | saved)
        return next(filter(None, (_difference(*part, unchecked) for part in parts)), None)
    return None if ours == saved else f"its {name} is {saved}, and this one's is {ours}"


def check(ours: Identity, saved: Identity, path: Path, unchecked: Container[str]) -> None:
    """Raises ValueError if the checkpoint is another run's. A setting that it lacks may be new in SB3, and passes."""
    for name, value in ours.items():
        if difference := _difference(name, value, saved.get(name), unchecked):
            raise ValueError(
                f"{path} is of another run: {difference}. Give each run a folder of its own. "
                "If that setting has no bearing on the results, name it in `unchecked`."
            )

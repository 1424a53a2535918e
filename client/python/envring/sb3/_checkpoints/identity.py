"""What tells one run's model and envs from another's. A snapshot tells the rest about the envs."""

import inspect
from pathlib import Path
from typing import Any

from envring.sb3._checkpoints.pools import records_video
from envring.sb3._layers import layers_of

_NO_BEARING = ("device", "filename", "info_keywords", "stats_window_size", "tensorboard_log", "verbose")


def _settings_of(obj: Any) -> dict[str, str]:
    names = (name for cls in type(obj).__mro__[:-1] for name in inspect.signature(cls).parameters)
    values = {name: vars(obj)[name] for name in names if name in vars(obj) and name not in _NO_BEARING}
    return {name: repr(value) for name, value in values.items() if isinstance(value, int | float | str | tuple | None)}


def _network_of(policy: Any) -> str:
    modules = (module for module in getattr(policy, "modules", tuple)() if not list(module.children()))
    shapes = (
        (type(one).__name__, "x".join(map(str, getattr(getattr(one, "weight", 0), "shape", ())))) for one in modules
    )
    return f"{type(policy).__name__} ({', '.join(map(''.join, shapes))})"


def of(model: Any) -> dict[str, str]:
    *wrappers, envs = (layer for layer in layers_of(model.env) if not records_video(layer))
    (spec,) = envs.get_attr("spec", [0])
    found = {
        "algorithm": type(model).__name__,
        "number of envs": str(model.n_envs),
        "observation space": f"{type(model.observation_space).__name__} {model.observation_space.shape}",
        "action space": str(model.action_space),
        "time limit": str(getattr(spec, "max_episode_steps", None)),
        "vector wrappers": str([type(wrapper).__name__ for wrapper in wrappers]),
        "policy": _network_of(model.policy),
        **_settings_of(model),
    }
    for name in ("lr_schedule", "clip_range"):
        if callable(schedule := vars(model).get(name)):
            found[f"{name} at the start and half way"] = f"{float(schedule(1.0)):.6g} and {float(schedule(0.5)):.6g}"
    for wrapper in wrappers:
        found |= {f"{type(wrapper).__name__}.{name}": value for name, value in _settings_of(wrapper).items()}
    return found


def check(ours: dict[str, str], saved: dict[str, str], path: Path) -> None:
    """Raises ValueError if the checkpoint is another run's. A setting that it lacks may be new in SB3, and passes."""
    for name, value in ours.items():
        if saved.get(name, value) != value:
            raise ValueError(
                f"{path} is of another run: its {name} is {saved[name]}, and this one's is {value}. "
                "Give each run a folder of its own."
            )

"""Gives an env of any version of gym or Gymnasium the methods of today's, and describes its spaces as plain data."""

from __future__ import annotations

import inspect
import sys
from typing import Any

_SPACES = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
    "Text": ("min_length", "max_length", "characters"),
}
_METADATA = {"render.modes": "render_modes", "video.frames_per_second": "render_fps"}


def layers_of(env: Any) -> list[Any]:
    """From the outermost."""
    found = [env]
    while hasattr(getattr(found[-1], "__dict__", {}).get("env"), "step") and len(found) < 100:
        found.append(found[-1].env)
    return found


def is_a(obj: Any, package: str, name: str) -> bool:
    return any(cls.__name__ == name and cls.__module__.split(".")[0] == package for cls in type(obj).__mro__)


def is_before(library: Any, minor: int) -> bool:
    """Whether it is a gym before 0.`minor`."""
    return library.__name__ == "gym" and int(library.__version__.split(".")[1]) < minor


def takes(function: Any, name: str) -> bool | None:
    """None if it only takes any keyword."""
    parameters = inspect.signature(function).parameters
    return name in parameters or (None if any(one.kind is one.VAR_KEYWORD for one in parameters.values()) else False)


def describe_space(space: Any) -> tuple[Any, ...]:
    names = [cls.__name__ for cls in type(space).__mro__]
    if "Dict" in names:
        return "Dict", [(key, describe_space(part)) for key, part in space.spaces.items()]
    if "Tuple" in names:
        return "Tuple", [describe_space(part) for part in space.spaces]
    for name in (name for name in names if name in _SPACES):
        return name, {field: getattr(space, field, None) for field in _SPACES[name]}, str(space.dtype)
    raise TypeError(f"a {names[0]} is no space that can be translated. These can: Dict, Tuple, {', '.join(_SPACES)}.")


class Translation:
    """What each method takes is read from its signature, since envs of one era are often run by another's gym."""

    def __init__(self, env: Any) -> None:
        self.env, self.layers = env, layers_of(env)
        is_gymnasiums = is_a(env, "gymnasium", "Env") or "gym" not in sys.modules
        is_new = is_gymnasiums or not is_before(sys.modules["gym"], 26)
        names = ("seed", "options", "return_info")
        self._resets_with = {name for name in names if self._takes("reset", name, is_new and name != "return_info")}
        # An old env whose reset() swallows any keyword may be run by a new gym.
        has_only_seed = not is_gymnasiums and hasattr(env, "seed") and not self._takes("reset", "seed", False)
        self._calls_seed = has_only_seed or "seed" not in self._resets_with
        self._renders_with_mode = not is_gymnasiums and self._takes("render", "mode", not is_new)

    def _takes(self, method: str, name: str, if_none_says: bool) -> bool:
        """The outermost layer that does not just pass its keywords on decides."""
        answers = (takes(getattr(layer, method), name) for layer in self.layers if hasattr(layer, method))
        return next((answer for answer in answers if answer is not None), if_none_says)

    def describe(self) -> dict[str, Any]:
        for name in ("observation_space", "action_space"):
            if getattr(self.env, name, None) is None:
                raise TypeError(f"the {type(self.env).__name__} has no {name}. Give it one in its function.")
        given = getattr(self.env, "metadata", None) or {}
        plain = {key: value for key, value in given.items() if isinstance(value, (int, float, str, list, tuple))}
        return {
            "observation_space": describe_space(self.env.observation_space),
            "action_space": describe_space(self.env.action_space),
            "metadata": {"render_modes": [], **{_METADATA.get(key, key): value for key, value in plain.items()}},
            "render_mode": getattr(self.env, "render_mode", None),
            "max_episode_steps": getattr(getattr(self.env, "spec", None), "max_episode_steps", None),
        }

    def reset(self, seed: int | None, options: Any) -> tuple[Any, Any]:
        if options and "options" not in self._resets_with:
            raise TypeError(f"{type(self.layers[-1]).__name__}.reset() takes no options")
        if seed is not None and self._calls_seed:
            if not hasattr(self.env, "seed"):
                raise TypeError(f"{type(self.env).__name__} cannot be seeded: it has no seed(), and reset() takes none")
            self.env.seed(seed)
        given = {"seed": seed, "options": options, "return_info": True}
        result = self.env.reset(**{name: given[name] for name in self._resets_with})
        has_info = self._resets_with and type(result) is tuple and len(result) == 2 and isinstance(result[1], dict)
        return result if has_info else (result, {})

    def step(self, action: Any) -> tuple[Any, ...]:
        result = self.env.step(action)
        if len(result) != 4:
            return tuple(result)
        observation, reward, done, info = result
        info = dict(info)
        is_cut = bool(info.pop("TimeLimit.truncated", False))
        return observation, reward, bool(done) and not is_cut, bool(done) and is_cut, info

    def render(self, mode: str | None) -> Any:
        if self._renders_with_mode:
            return self.env.render(mode=mode) if mode else None
        return self.env.render()

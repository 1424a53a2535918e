"""Observations and frames that are made only if they are wanted."""

from collections.abc import Callable
from typing import Any

# Makes an observation or a frame. Call it before the env's next step, unless it was told to *keep* the moment.
Later = Callable[[], Any]
# Takes an action and whether to keep the moment. Returns what step() does, with a Later in place of the observation.
StepLater = Callable[[Any, bool], tuple[Any, ...]]
# Takes whether to keep the moment, and stands for render().
DrawLater = Callable[[bool], Later]

_KEEPABLE = ("dm_control.suite.", "gymnasium.", "metaworld.", "rl_zoo3.", "shimmy.", "stable_baselines3.")


class DrawnAtOnce(Exception):
    """No observation can be skipped, and the text says why."""


def check_keepable(obj: Any) -> None:
    """Refuses code whose step may change more of a frame than a kept moment has, such as a texture."""
    if not str(type(obj).__module__).startswith(_KEEPABLE):
        raise DrawnAtOnce(
            f"a history may need an earlier frame, and {type(obj).__name__} may change how that would look. "
            "The env can have an envring_render()"
        )


def made(value: Any) -> Later:
    return lambda: value


def is_from(obj: Any, method: str, cls: str) -> bool:
    """Whether the object's method is the very one that the class of that full name defines."""
    function = getattr(type(obj), method, None)
    home = f"{getattr(function, '__globals__', {}).get('__name__')}.{getattr(function, '__qualname__', '')}"
    return home == f"{cls}.{method}" and method not in getattr(obj, "__dict__", ())

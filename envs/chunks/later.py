"""Observations and frames that are made only if they are wanted."""

from collections.abc import Callable
from typing import Any

# Makes an observation or a frame. Call it before the env's next step, unless it was told to *keep* the moment.
Later = Callable[[], Any]
# Takes an action and whether to keep the moment. Returns what step() does, with a Later in place of the observation.
StepLater = Callable[[Any, bool], tuple[Any, ...]]
# Takes whether to keep the moment, and stands for render().
DrawLater = Callable[[bool], Later]


class DrawnAtOnce(Exception):
    """No observation can be skipped, and the text says why."""


def made(value: Any) -> Later:
    return lambda: value


def is_from(obj: Any, method: str, cls: str) -> bool:
    """Whether the object's method is the very one that the class of that full name defines."""
    function = getattr(type(obj), method, None)
    home = f"{getattr(function, '__globals__', {}).get('__name__')}.{getattr(function, '__qualname__', '')}"
    return home == f"{cls}.{method}" and method not in getattr(obj, "__dict__", ())

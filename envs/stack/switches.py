"""While an object has a Step, a function of ours is its class's `step`, and runs that Step. Some have one for `reset`.

For any other object, it calls the class's own method. An attribute of the object could not do this job,
since users copy attributes from one object to another. They also tell an env's journal of each call, if it has one.
"""

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

from envring._shared import patches
from envring._stack import note_step, tell_tape, try_base_observe, try_base_step, try_reset, try_step


def _step_switch(cls: Any, own: Any) -> Callable[..., Any]:
    def switch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and type(self) is cls:
            result = try_step(self, args[0])
            if result is not NotImplemented:
                return result
        note_step(self, args[0] if args else kwargs.get("action"))
        return super(cls, self).step(*args, **kwargs) if own is None else own(self, *args, **kwargs)

    return switch


def _reset_switch(cls: Any, own: Any) -> Callable[..., Any]:
    def switch(self: Any, /, *args: Any, seed: Any = None, options: Any = None, **kwargs: Any) -> Any:
        tell_tape(self, "reset", seed, options)
        if seed is None and options is None and not (args or kwargs) and type(self) is cls:
            result = try_reset(self)
            if result is not NotImplemented:
                return result
        given = {name: value for name, value in (("seed", seed), ("options", options)) if value is not None}
        return own(self, *args, **given, **kwargs)

    return switch


def _render_switch(_cls: Any, own: Any) -> Callable[..., Any]:
    def switch(self: Any) -> Any:
        tell_tape(self, "render")
        return own(self)

    return switch


def _base_switch(name: str, _cls: Any, own: Any) -> Callable[..., Any]:
    native, count = (try_base_step, 1) if name == "step" else (try_base_observe, 0)

    def switch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = NotImplemented if kwargs or len(args) != count else native(self, *args)
        return own(self, *args, **kwargs) if result is NotImplemented else result

    return switch


def _make(cls: Any, name: str, is_a_base: bool, own: Any) -> Callable[..., Any]:
    makers = {"step": _step_switch, "reset": _reset_switch, "render": _render_switch}
    switch = _base_switch(name, cls, own) if is_a_base else makers[name](cls, own)
    functools.update_wrapper(switch, getattr(cls, name))
    switch.__module__, switch.__qualname__ = cls.__module__, f"{cls.__qualname__}.{name}"  # so that it pickles
    return switch


def install(cls: type, methods: Iterable[str], is_a_base: bool = False) -> list[patches.Lease]:
    """Puts our functions into the class, for as long as the result lives."""
    return [
        patches.replace(patches.Patch.NATIVE_LAYERS, cls, name, functools.partial(_make, cls, name, is_a_base))
        for name in methods
        if type(own := vars(cls).get(name)) is types.FunctionType or (own is None and name == "step")
    ]

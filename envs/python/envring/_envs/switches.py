"""While an object has a Step, a function of ours is its class's `step`, and runs that Step. Some have one for `reset`.

For any other object, it calls the class's own method. An attribute of the object could not do this job,
since users copy attributes from one object to another. They also tell an env's journal of each call, if it has one.
"""

import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from envring._stack import note_step, tell_tape, try_reset, try_step

METHODS = ("step", "reset", "render")
# What each of our functions has replaced in its class's __dict__, or None if the class inherits the method.
_replaced: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_leases: weakref.WeakValueDictionary[type, "Lease"] = weakref.WeakValueDictionary()


def _is_ours(member: Any) -> bool:
    return type(member) is types.FunctionType and member in _replaced


def members_of(cls: type) -> dict[str, Any]:
    """The class's __dict__, as it would be without our functions, in the same order."""
    members = dict(vars(cls))
    for name in METHODS:
        if _is_ours(switch := members.get(name)):
            members[name] = _replaced[switch]
            if members[name] is None:
                del members[name]
    return members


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


def _install(cls: Any, name: str, own: Any) -> None:
    switch = {"step": _step_switch, "reset": _reset_switch, "render": _render_switch}[name](cls, own)
    functools.update_wrapper(switch, getattr(cls, name))
    switch.__module__, switch.__qualname__ = cls.__module__, f"{cls.__qualname__}.{name}"  # so that it pickles
    _replaced[switch] = own
    setattr(cls, name, switch)


def _remove(cls: Any) -> None:
    for name in () if cls in _leases else METHODS:
        if _is_ours(switch := vars(cls).get(name)):
            delattr(cls, name) if _replaced[switch] is None else setattr(cls, name, _replaced[switch])


class Lease:
    """Keeps our functions in a class. Once the last holder lets go of the lease, the class is as it was before."""

    @staticmethod
    def on(cls: type, methods: tuple[str, ...]) -> "Lease":
        lease = _leases.get(cls)
        if lease is None:
            lease = _leases[cls] = Lease()
            weakref.finalize(lease, _remove, cls).atexit = False
        for name in methods:
            own = vars(cls).get(name)
            if not _is_ours(own) and (type(own) is types.FunctionType or (own is None and name == "step")):
                _install(cls, name, own)
        return lease

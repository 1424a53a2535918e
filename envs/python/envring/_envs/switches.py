"""While an object has a Step, a function of ours is its class's `step`, and runs that Step.

For any other object, it calls the class's own method. An attribute of the object could not do this job,
since users copy attributes from one object to another.
"""

import functools
import types
import weakref
from typing import Any

from envring._stack import try_step

# What each of our functions has replaced in its class's __dict__, or None if the class inherits `step`.
_replaced: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_leases: weakref.WeakValueDictionary[type, "Lease"] = weakref.WeakValueDictionary()


def _is_ours(member: Any) -> bool:
    return type(member) is types.FunctionType and member in _replaced


def members_of(cls: type) -> dict[str, Any]:
    """Its __dict__, as it would be without our function, in the same order."""
    members = dict(vars(cls))
    if _is_ours(switch := members.get("step")):
        members["step"] = _replaced[switch]
        if members["step"] is None:
            del members["step"]
    return members


def _install(cls: Any, own: Any) -> None:
    def switch(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and type(self) is cls:
            result = try_step(self, args[0])
            if result is not NotImplemented:
                return result
        return super(cls, self).step(*args, **kwargs) if own is None else own(self, *args, **kwargs)

    functools.update_wrapper(switch, cls.step)
    switch.__module__, switch.__qualname__ = cls.__module__, f"{cls.__qualname__}.step"  # so that it pickles
    _replaced[switch] = own
    cls.step = switch


def _remove(cls: Any) -> None:
    if cls not in _leases and _is_ours(switch := vars(cls).get("step")):
        if _replaced[switch] is None:
            del cls.step
        else:
            cls.step = _replaced[switch]


class Lease:
    """The class is as it was before once its last holder has let go of this."""

    @staticmethod
    def on(cls: type) -> "Lease":
        lease = _leases.get(cls)
        if lease is None:
            lease = _leases[cls] = Lease()
            weakref.finalize(lease, _remove, cls).atexit = False
        own = vars(cls).get("step")
        if not _is_ours(own) and (own is None or type(own) is types.FunctionType):
            _install(cls, own)
        return lease

"""Every change that envring makes to another library's classes and modules, and its undoing.

A patch stays for as long as anybody holds its Lease. In the trainer, the vector envs that need a patch hold it, and
let go when they are closed.
"""

import enum
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any

from envring._shared import imports


class Patch(enum.Enum):
    # Wherever envs are, so also in the trainer of a serial class.
    NATIVE_LAYERS = "A known class's step(), reset() and render() lead to its native layer and its journal."
    HEADLESS_GL = "Gymnasium's MujocoRenderer and dm_control find an OpenGL that works with no display."
    BOX2D_SHAPES = "A b2FixtureDef frees its shape."
    BOX2D_LISTENERS = "Each b2World has its own listeners."
    # Only in workers.
    MUJOCO_WARNINGS = "MuJoCo's warnings are printed once each, and not written to MUJOCO_LOG.TXT."
    MONITOR_APPENDS = "While a replacement builds its envs, SB3's Monitor appends to its file."
    PARENT_PID = "os.getppid() names the trainer."
    KEPT_SOURCES = "Imports read the user's files as they were when the pool was made."
    DEBUGGER = "pdb's prompt is at the trainer's terminal."
    EGL_DEVICE = "MuJoCo, dm_control and robosuite get the EGL display of the worker's own GPU."
    SOFTWARE_GL = "A fork's calls of EGL or OSMesa go to a renderer of its own."
    # Only under `envring run`.
    CLASSES = "The libraries' vector envs and wrappers are ours."
    LOGGERS = "SB3's learn() closes the logger that it supersedes."


class Property(property):
    """A property that can be a patch, which must take a weak reference."""


class Lease:
    def __init__(self, patch: Patch, undo: Callable[[], Any]) -> None:
        self.patch = patch
        weakref.finalize(self, undo).atexit = False


# What each of our attributes has replaced in its holder's __dict__, or None if the holder inherited it.
_replaced: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_leases: weakref.WeakValueDictionary[tuple[Any, str], Lease] = weakref.WeakValueDictionary()
_for_good: list[Lease] = []


def is_ours(member: Any) -> bool:
    return type(member) in (types.FunctionType, Property, functools.partial) and member in _replaced


def original(holder: Any, name: str) -> Any:
    """What the __dict__ of a class or a module would have under `name` without our patches, or None."""
    member = vars(holder).get(name)
    return _replaced[member] if is_ours(member) else member


def unpatched(holder: Any) -> dict[str, Any]:
    """The __dict__ of a class or a module, as it would be without our patches, in the same order."""
    members = dict(vars(holder))
    for name in [name for name, member in members.items() if is_ours(member)]:
        members[name] = _replaced[members[name]]
        if members[name] is None:
            del members[name]
    return members


def _undo(holder: Any, name: str, ours: Any) -> None:
    member = vars(holder).get(name)
    if (id(holder), name) not in _leases and (member is ours or is_ours(member)):
        delattr(holder, name) if _replaced[member] is None else setattr(holder, name, _replaced[member])


def replace(patch: Patch, holder: Any, name: str, make: Callable[[Any], Any]) -> Lease:
    """Sets an attribute of a class or a module to make(what it has now), unless that is ours already."""
    member = vars(holder).get(name)
    if not is_ours(member):
        _replaced[ours := make(member)] = member
        setattr(holder, name, member := ours)
    key = id(holder), name
    return _leases.get(key) or _leases.setdefault(key, Lease(patch, functools.partial(_undo, holder, name, member)))


def swap(patch: Patch, module: Any, name: str, ours: Any) -> Lease:
    """Rebinds a module's name to a class or a function of ours that exists apart from this patch."""
    lease = Lease(patch, functools.partial(setattr, module, name, getattr(module, name)))
    setattr(module, name, ours)
    return lease


def on_import(patch: Patch, module: str, apply: Callable[[Any], Any]) -> Lease:
    """Calls apply(the module), now or when it is imported. The result holds the leases that this returns."""
    if (lease := _leases.get((patch, module))) is None:
        held: list[Any] = []
        stop_waiting = imports.when_imported(module, lambda imported: held.append(apply(imported)))

        def undo() -> None:
            stop_waiting()
            held.clear()

        lease = _leases[patch, module] = Lease(patch, undo)
    return lease


def keep(*leases: Lease) -> None:
    """Keeps patches until the process ends."""
    _for_good.extend(leases)


def in_place() -> set[Patch]:
    return {lease.patch for lease in (*_leases.values(), *_for_good)}

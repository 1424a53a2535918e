"""Lets a fork draw with Mesa's software renderer after its parent has.

The renderer starts its threads once for each EGL display, and once for each copy of OSMesa. It keeps them after its
last context is closed, and a fork would wait for them for ever. So a fork gets a new display, or a new copy.
"""

import ctypes
import functools
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any

from envring import _core
from envring._shared import patches, threads

_SURFACELESS = 0x31DD  # EGL_PLATFORM_SURFACELESS_MESA. Simulators take the platform of a device.
_TAKING_A_DISPLAY = (
    "eglInitialize", "eglChooseConfig", "eglGetConfigAttrib", "eglCreateContext", "eglCreatePbufferSurface",
    "eglMakeCurrent", "eglDestroyContext", "eglDestroySurface", "eglTerminate",
)  # fmt: skip
_OF_OSMESA = (
    "OSMesaCreateContext", "OSMesaCreateContextExt", "OSMesaMakeCurrent", "OSMesaGetCurrentContext",
    "OSMesaDestroyContext",
)  # fmt: skip


def has_threads(pid: int | str) -> bool:
    return any(name.startswith("llvmpipe") for name in threads.names(pid))


def can_be_renewed() -> bool:
    return "OpenGL.osmesa" in sys.modules or "OpenGL.EGL" in sys.modules


def _reroute(home: Any, names: tuple[str, ...], call: Callable[..., Any]) -> None:
    """Has `call` get each call of those functions, after the name and the function, wherever they were imported."""
    modules = list(sys.modules.values())
    for name, function in [(name, getattr(home, name)) for name in names]:
        for module in (one for one in modules if getattr(one, "__dict__", {}).get(name) is function):
            patch = patches.Patch.SOFTWARE_GL
            patches.keep(patches.replace(patch, module, name, functools.partial(functools.partial, call, name)))


@functools.cache
def _new_osmesa() -> ctypes.CDLL:
    with open("/proc/self/maps") as maps:
        path = next(line.split(maxsplit=5)[-1].strip() for line in maps if "/libOSMesa" in line)
    copy = _core.open_memfd("envring-osmesa")  # stays open, since the loader knows a library by its path
    shutil.copyfile(path, f"/proc/self/fd/{copy}")
    return ctypes.CDLL(f"/proc/self/fd/{copy}", os.RTLD_DEEPBIND)


def _call_new_osmesa(name: str, old: Any, *arguments: Any) -> Any:
    new = getattr(_new_osmesa(), name)
    new.argtypes, new.restype = old.argtypes, old.restype
    return new(*(one.ctypes.data if hasattr(one, "ctypes") else one for one in arguments))


def _use_a_new_display(egl: Any) -> None:
    initialize = egl.eglInitialize

    @functools.cache
    def display() -> Any:
        from OpenGL.EGL.EXT.platform_base import eglGetPlatformDisplayEXT

        os.environ["LIBGL_ALWAYS_SOFTWARE"] = "1"  # so that the pixels are the parent's, even beside a GPU
        initialize(new := eglGetPlatformDisplayEXT(_SURFACELESS, None, None), None, None)
        return new

    _reroute(egl, _TAKING_A_DISPLAY, lambda _name, function, _old, *arguments: function(display(), *arguments))


def renew() -> None:
    """Call it in a fork of a process that has the renderer's threads. It costs nothing until the fork draws."""
    if executors := sys.modules.get("dm_control._render.executor.render_executor"):
        executors._THREAD_POOL_EXECUTOR_POOL._deque.clear()  # it keeps idle threads to draw on, which are gone too
    if osmesa := sys.modules.get("OpenGL.osmesa"):
        _reroute(osmesa, _OF_OSMESA, _call_new_osmesa)
    elif egl := sys.modules.get("OpenGL.EGL"):
        _use_a_new_display(egl)

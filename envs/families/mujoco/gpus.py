"""Has MuJoCo, dm_control and robosuite draw on this worker's GPU, unless the user has chosen one.

The three read MUJOCO_EGL_DEVICE_ID in different ways, so it is their request for a display that is changed.
"""

import ctypes
import functools
import os
import sys
from typing import Any

from envring._envs.graphics import devices
from envring._shared import patches

CHOICES = ("MUJOCO_EGL_DEVICE_ID", "EGL_DEVICE_ID")
_PLATFORM_DEVICE = 0x313F  # EGL_PLATFORM_DEVICE_EXT
_has_chosen = False  # through robosuite's `render_gpu_device_id`


def _get_display(original: Any, platform: Any, device: Any, attributes: Any) -> Any:
    is_free = platform == _PLATFORM_DEVICE and not _has_chosen and not any(map(os.environ.get, CHOICES))
    if ours := is_free and devices.for_this_worker():
        device = ctypes.c_void_p(ours.handle)
    return original(platform, device, attributes)


def _note_choice(original: Any, device_id: int = 0) -> Any:
    global _has_chosen
    _has_chosen = device_id != -1
    return original(device_id)


def on_the_workers_gpu() -> list[patches.Lease]:
    def around(module: str, name: str, ours: Any) -> patches.Lease:
        patch, make = patches.Patch.EGL_DEVICE, functools.partial(functools.partial, ours)
        return patches.on_import(patch, module, lambda imported: patches.replace(patch, imported, name, make))

    leases = [
        around("mujoco.egl.egl_ext", "eglGetPlatformDisplayEXT", _get_display),
        around("dm_control._render.pyopengl.egl_ext", "eglGetPlatformDisplayEXT", _get_display),
        around("robosuite.renderers.context.egl_context", "create_initialized_egl_device_display", _note_choice),
    ]
    # dm_control takes its display as it is imported, which a fork's parent may have done.
    if (renderer := sys.modules.get("dm_control._render.pyopengl.egl_renderer")) and devices.for_this_worker():
        vars(renderer)["EGL_DISPLAY"] = renderer.create_initialized_headless_egl_display()
    return leases

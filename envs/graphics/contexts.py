"""Whether a GPU or OpenGL context is lost to a fork."""

import ctypes
import os
import re
import sys

from envring._envs.graphics import software_gl

_CURRENT_CONTEXT = {
    "libOSMesa": "OSMesaGetCurrentContext",
    "libEGL": "eglGetCurrentContext",
    "libGLX": "glXGetCurrentContext",
    "libGL": "glXGetCurrentContext",
}
# A driver is loaded by the first context, and its threads outlive that context.
_DRIVER = re.compile(r"_dri\.so|libgallium|libnvidia-\w*core")


def spoil_forks() -> bool:
    """Whether this process has a CUDA or GL context that a fork of it could neither use nor replace."""
    torch = sys.modules.get("torch")
    if torch is not None and torch.cuda.is_initialized():
        return True
    if software_gl.has_threads("self"):
        return not software_gl.can_be_renewed()
    with open("/proc/self/maps") as maps:
        paths = {line.split(maxsplit=5)[-1].strip() for line in maps if ".so" in line}
    for path in paths:
        function = _CURRENT_CONTEXT.get(os.path.basename(path).partition(".so")[0])
        if _DRIVER.search(path) or (function and os.path.exists(path) and _has_context(path, function)):
            return True
    return False


def _has_context(path: str, function: str) -> bool:
    current = getattr(ctypes.CDLL(path), function)
    current.restype = ctypes.c_void_p
    return bool(current())

"""GPU and OpenGL contexts: whether one is lost to a fork, and which kind works without a display."""

import ctypes
import functools
import importlib
import os
import re
import sys
from typing import Any

from envring._envs import software_gl
from envring._shared.errors import Error
from envring._shared.imports import when_imported

GL_PACKAGES = (
    "on Debian or Ubuntu: apt install libosmesa6; with no root: conda install -c conda-forge mesalib libegl libopengl"
)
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


def works(backend: str) -> bool:
    """Tries it in a fork, since PyOpenGL keeps the first platform that it is given."""
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            context = importlib.import_module(f"mujoco.{backend}").GLContext(8, 8)
            context.make_current()
            status = int(backend == "glfw" and not sys.modules["glfw"].get_current_context())  # it only warns
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


def headless_backend() -> str | None:
    """The first of MuJoCo's backends that works with no display."""
    backend = next(filter(works, ("egl", "osmesa")), None)
    drivers = f"{sys.base_prefix}/share/glvnd/egl_vendor.d"  # conda's Mesa is here, where EGL does not look
    if backend is None and os.path.isdir(drivers):
        os.environ.setdefault("__EGL_VENDOR_LIBRARY_DIRS", drivers)
        return "egl" if works("egl") else None
    return backend


def _choose_mujoco_backend() -> None:
    """With no display and no MUJOCO_GL, sets that to a backend that works."""
    if any(os.environ.get(name) for name in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")):
        return
    backend = headless_backend()
    if backend is None:
        raise Error(
            "MuJoCo cannot draw here: there is no display, and neither EGL nor OSMesa works. "
            f"Install one ({GL_PACKAGES}), or set MUJOCO_GL."
        )
    os.environ["MUJOCO_GL"] = backend


def _guard_renderer(module: Any) -> None:
    render = module.MujocoRenderer.render

    @functools.wraps(render)
    def render_in_own_context(self: Any, render_mode: str | None, *args: Any, **kwargs: Any) -> Any:
        if self.viewer is not None:
            self.viewer.make_context_current()  # another env in this process may have drawn since
        elif render_mode not in (None, "human"):
            _choose_mujoco_backend()
        return render(self, render_mode, *args, **kwargs)

    module.MujocoRenderer.render = render_in_own_context


def _guard_dm_control(module: Any) -> None:
    """dm_control takes GLFW as it is imported, even with no display."""
    imported = module.Renderer

    def make_context(*args: Any, **kwargs: Any) -> Any:
        _choose_mujoco_backend()
        if (backend := os.environ.get("MUJOCO_GL")) not in ("egl", "osmesa"):
            return imported(*args, **kwargs)
        module.BACKEND, module.Renderer = backend, getattr(module, f"_import_{backend}")()
        return module.Renderer(*args, **kwargs)

    if module.BACKEND == "glfw":
        module.Renderer = make_context


@functools.cache
def prepare_to_draw() -> None:
    """From now on this process's MuJoCo envs find a GL that works, whichever code asks them for a frame."""
    when_imported("gymnasium.envs.mujoco.mujoco_rendering", _guard_renderer)
    when_imported("dm_control._render", _guard_dm_control)

"""Lets MuJoCo draw with no display, in a process with many envs, and with a camera that follows the robot."""

import functools
import importlib
import os
import sys
from typing import Any

from envring._envs.stack.layers import replaced
from envring._shared import patches
from envring._shared.errors import Error

GL_PACKAGES = (
    "on Debian or Ubuntu: apt install libosmesa6; with no root: conda install -c conda-forge mesalib libegl libopengl"
)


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


def _in_own_context(render: Any) -> Any:
    @functools.wraps(render)
    def render_in_own_context(self: Any, render_mode: str | None, *args: Any, **kwargs: Any) -> Any:
        if self.viewer is not None:
            self.viewer.make_context_current()  # another env in this process may have drawn since
        elif render_mode not in (None, "human"):
            _choose_mujoco_backend()
        return render(self, render_mode, *args, **kwargs)

    return render_in_own_context


def _guard_dm_control(module: Any) -> patches.Lease | None:
    """dm_control takes GLFW as it is imported, even with no display."""

    def make_context(imported: Any, *args: Any, **kwargs: Any) -> Any:
        _choose_mujoco_backend()
        if (backend := os.environ.get("MUJOCO_GL")) not in ("egl", "osmesa"):
            return imported(*args, **kwargs)
        return getattr(module, f"_import_{backend}")()(*args, **kwargs)

    if module.BACKEND != "glfw":
        return None
    return patches.replace(
        patches.Patch.HEADLESS_GL, module, "Renderer", lambda old: functools.partial(make_context, old)
    )


def headless() -> list[patches.Lease]:
    """Has this process's MuJoCo envs find a GL that works, whichever code asks them for a frame."""
    patch = patches.Patch.HEADLESS_GL

    def guard_gymnasium(module: Any) -> patches.Lease:
        return patches.replace(patch, module.MujocoRenderer, "render", _in_own_context)

    return [
        patches.on_import(patch, "gymnasium.envs.mujoco.mujoco_rendering", guard_gymnasium),
        patches.on_import(patch, "dm_control._render", _guard_dm_control),
    ]


def render_following(core: Any) -> Any:
    """Draws with a camera that follows the robot.

    It has a renderer of its own, so that the frames that the script asks for do not change.
    """
    own = core.mujoco_renderer
    if not hasattr(own, "follower"):
        mujoco = sys.modules["mujoco"]
        camera = mujoco.mj_name2id(core.model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
        own.follower = type(own)(
            core.model, core.data, own.default_cam_config, own.width, own.height, own.max_geom, camera
        )
    with replaced(core, "mujoco_renderer", own.follower):
        # A model with no tracking camera gets the free one, aimed at its first body.
        if own.follower.camera_id == -1:
            if own.follower.viewer is None:
                core.render()
            own.follower.viewer.cam.lookat[:] = core.data.subtree_com[1]
        return core.render()

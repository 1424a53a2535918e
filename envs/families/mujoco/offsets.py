"""Finds where the installed MuJoCo keeps a model's arrays, for envs/families/mujoco/offsets.h."""

import functools
import sys
from fractions import Fraction
from typing import Any

import numpy as np

STATE = ("qpos", "qvel", "act", "qacc_warmstart", "ctrl")
POSES = (
    "xpos", "xquat", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat",
    "cam_xpos", "cam_xmat", "light_xpos", "light_xdir", "subtree_com",
)  # fmt: skip
OUTPUTS = ("cinert", "cvel", "cfrc_ext", "qfrc_actuator", "qfrc_constraint", "ten_length", "ten_velocity")
_MODEL = ("qpos0", "body_mass", "body_inertia", "geom_friction", "actuator_ctrlrange")
# mjData is the larger struct, at about 160 KiB.
_SEARCH_BYTES = 1 << 20
_tables: dict[tuple[int, ...], dict[str, Any]] = {}  # by a model's sizes


def _words_at(address: int) -> np.ndarray:
    """Reads memory through /proc, so that reading past the struct's end comes up short and does not crash."""
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        memory.seek(address)
        data = memory.read(_SEARCH_BYTES)
    return np.frombuffer(data, np.uint64, len(data) // 8)


def _offset_of(words: np.ndarray, word: int, name: str) -> int:
    found = np.flatnonzero(words == np.uint64(word))
    if found.size == 0:
        raise LookupError(f"{name} was not found in MuJoCo's structs")
    return 8 * int(found[0])


def _pointers(struct: Any, names: tuple[str, ...]) -> dict[str, tuple[int, int]]:
    """The offset of each array's pointer in the struct, and the array's size.

    An empty array gets the offset zero, since its address is that of the next array, and nothing reads it.
    """
    words = _words_at(struct._address)
    places = {}
    for name in names:
        array = getattr(struct, name)
        if array.dtype != np.float64:
            raise LookupError(f"MuJoCo's {name} is not float64")
        places[name] = (_offset_of(words, array.ctypes.data, name) if array.size else 0, array.size)
    return places


def _scalar(struct: Any, holder: Any, name: str) -> tuple[int, int]:
    marker = np.float64(0.123456789e-77)
    kept = getattr(holder, name)
    setattr(holder, name, marker)
    try:
        return _offset_of(_words_at(struct._address), int(marker.view(np.uint64)), name), 1
    finally:
        setattr(holder, name, kept)


@functools.cache
def library_path() -> str:
    with open("/proc/self/maps") as maps:
        return next(line.split(maxsplit=5)[5].strip() for line in maps if "/libmujoco.so" in line)


@functools.cache
def _dot_is_fused() -> bool:
    """Whether BLAS rounds x*x + y*y twice, as a fused multiply-add does, or three times."""
    pairs = np.random.default_rng(0).random((32, 2))
    return all(pair.dot(pair) == float(Fraction(pair[0] * pair[0]) + Fraction(pair[1]) ** 2) for pair in pairs)


@functools.cache
def _callback_getters() -> list[Any]:
    mujoco = sys.modules["mujoco"]
    return [getattr(mujoco, name) for name in dir(mujoco) if name.startswith("get_mjcb_")]


def has_callbacks() -> bool:
    """Whether MuJoCo would call the user's code in a step. Its callbacks are global to the process."""
    return any(get() for get in _callback_getters())


def compiled(model: Any) -> bytes:
    import mujoco

    buffer = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, buffer)
    return buffer.tobytes()


def without_frame_size(model: Any) -> bytes:
    """compiled(), without what Gymnasium's `width` and `height` set. A snapshot has the checksum of these bytes."""
    view = model.vis.global_
    kept, view.offwidth, view.offheight = (view.offwidth, view.offheight), 0, 0
    try:
        return compiled(model)
    finally:
        view.offwidth, view.offheight = kept


def sizes_of(model: Any) -> tuple[int, ...]:
    return tuple(getattr(model, f"n{name}") for name in "q v a u body geom site cam light tendon".split())  # noqa: SIM905


def kwargs_for(model: Any, data: Any) -> dict[str, Any]:
    """The native env's MuJoCo kwargs, except the model itself. Raises LookupError if the layout is unknown."""
    key = (*sizes_of(model), model.nbuffer, data.nbuffer)
    if key not in _tables:
        if len(_tables) > 100:
            _tables.clear()
        _tables[key] = _find_table(model, data)
    return _tables[key]


def _find_table(model: Any, data: Any) -> dict[str, Any]:
    import mujoco

    table: dict[str, Any] = {
        **_pointers(data, STATE + POSES + OUTPUTS),
        **_pointers(model, _MODEL),
        "time": _scalar(data, data, "time"),
        "timestep": _scalar(model, model.opt, "timestep"),
        "gravity": (model.opt.gravity.ctypes.data - model._address, 3),
        "body_type": int(mujoco.mjtObj.mjOBJ_BODY),
        "fused_dot": _dot_is_fused(),
        "library": library_path(),
    }
    return {f"mujoco.{name}": value for name, value in table.items()}

"""Which of EGL's devices a worker draws on. EGL has its own order, and libraries take its first."""

import ctypes
import os
from typing import NamedTuple

_CUDA_DEVICE = 0x323A  # EGL_CUDA_DEVICE_NV
_MOST = 64
_place = 0.0  # how far into its pool this worker's first env is, from 0 to below 1


class Device(NamedTuple):
    name: str  # as CUDA_VISIBLE_DEVICES has it
    place: int  # among EGL's devices
    handle: int


def _gpus() -> dict[int, tuple[int, int]]:
    """The index and the handle of each of EGL's devices that has a number in CUDA, by that number."""
    try:
        find = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    except OSError:
        return {}
    find.restype = pointer = ctypes.c_void_p
    addresses = find(b"eglQueryDevicesEXT"), find(b"eglQueryDeviceAttribEXT")
    if not all(addresses):
        return {}
    handles, count, number = (pointer * _MOST)(), ctypes.c_int(), ctypes.c_ssize_t()
    ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, pointer, pointer)(addresses[0])(_MOST, handles, ctypes.byref(count))
    ask = ctypes.CFUNCTYPE(ctypes.c_uint, pointer, ctypes.c_int, pointer)(addresses[1])
    found = {}
    for index, handle in enumerate(handles[: count.value]):
        if ask(handle, _CUDA_DEVICE, ctypes.byref(number)):
            found[number.value] = index, handle or 0
    return found


def visible() -> list[Device]:
    """The devices that CUDA_VISIBLE_DEVICES names, in its order."""
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    # CUDA stops reading at an entry such as -1.
    names = names[: next((i for i, name in enumerate(names) if not name[:1].isalnum()), len(names))]
    gpus = _gpus() if names else {}
    numbers = [int(name) if name.isdecimal() else -1 for name in names]
    # A driver may number only the visible devices, from zero, as CUDA does. It can also resolve a UUID.
    if gpus.keys() == set(range(len(names))) and not gpus.keys() >= set(numbers):
        numbers = list(range(len(names)))
    return [Device(name, *gpus[number]) for name, number in zip(names, numbers, strict=True) if number in gpus]


def place_worker(first_env: int, num_envs: int) -> None:
    global _place
    _place = (first_env + 0.5) / num_envs


def for_this_worker() -> Device | None:
    """Each device gets an equal share of the pool's envs, in their order."""
    devices = visible()
    return devices[int(_place * len(devices))] if devices else None

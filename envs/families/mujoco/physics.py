"""MuJoCo's model and data, saved from and loaded into the objects that an env already has."""

import copy
import ctypes
import functools
import pickle
import sys
import weakref
import zlib
from typing import Any

import numpy as np
from envring._envs.families.mujoco import offsets

# What a user may write to the data and no step overwrites, besides the state of envring._envs.families.mujoco.offsets.
_INPUTS = ("qfrc_applied", "xfrc_applied", "mocap_pos", "mocap_quat", "eq_active", "userdata")
_FRAME_SIZE = ("vis.global_.offwidth", "vis.global_.offheight")  # a renderer sets these
_MOST_BYTES = 4 << 20  # a larger field is taken for an asset, which every process loads alike
_originals: weakref.WeakValueDictionary[tuple[int, int], "Original"] = weakref.WeakValueDictionary()
_fields: dict[type, list[str]] = {}


def fields_of(struct: Any) -> list[str]:
    """The names of the struct's arrays and of its numbers that can be set."""
    kind = type(struct)
    if kind not in _fields:
        members = ((name, member) for name, member in vars(kind).items() if isinstance(member, property))
        names = (name for name, member in members if member.fset is not None and not name.startswith("_"))
        _fields[kind] = [name for name in names if isinstance(getattr(struct, name), np.ndarray | int | float)]
    return _fields[kind]


def _values_of(model: Any) -> dict[str, Any]:
    holders = {"": model, "opt.": model.opt, "stat.": model.stat}
    holders |= {f"vis.{name}.": getattr(model.vis, name) for name in ("global_", "headlight", "map", "rgba", "scale")}
    values = {prefix + name: getattr(holder, name) for prefix, holder in holders.items() for name in fields_of(holder)}
    return {name: value for name, value in values.items() if name not in _FRAME_SIZE}


def _store(struct: Any, name: str, value: Any) -> None:
    """Sets a field by its dotted name. Raises ValueError if the shape differs."""
    *holders, field = name.split(".")
    holder = functools.reduce(getattr, holders, struct)
    if np.shape(value) != np.shape(getattr(holder, field)):
        raise ValueError(f"the saved {name!r} does not fit this env")
    setattr(holder, field, value)


def _differing(values: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
    bits = lambda value: np.asarray(value).tobytes()  # noqa: E731
    return {name: copy.copy(value) for name, value in values.items() if bits(value) != bits(others[name])}


def _or_checksum(value: Any) -> Any:
    return f"#{zlib.crc32(value.tobytes())}" if np.asarray(value).nbytes > _MOST_BYTES else value


def _key_of(model: Any) -> tuple[int, int]:
    compiled = offsets.without_frame_size(model)
    return zlib.crc32(compiled), zlib.adler32(compiled)


class Original:
    """A model as it was made. Envs that were made with equal models share one."""

    def __init__(self, model: Any, key: tuple[int, int]) -> None:
        self.model, self._key = copy.copy(model), key

    @staticmethod
    def of(model: Any) -> "Original":
        key = _key_of(model)
        return _originals.get(key) or _originals.setdefault(key, Original(model, key))

    @property
    def identity(self) -> dict[str, Any]:
        """The model's checksum, as an entry of a saved "state"."""
        return {f"model of MuJoCo {sys.modules['mujoco'].mj_versionString()}": np.uint32(self._key[0])}

    def check(self, state: dict[str, Any]) -> None:
        if any(not np.array_equal(state.get(name, checksum), checksum) for name, checksum in self.identity.items()):
            raise ValueError("the saved env has another MuJoCo model")

    @functools.cached_property
    def _values(self) -> dict[str, Any]:
        return _values_of(self.model)

    @functools.cached_property
    def _inputs(self) -> dict[str, Any]:
        data = sys.modules["mujoco"].MjData(self.model)
        return {name: getattr(data, name).copy() for name in _INPUTS}

    @functools.cached_property
    def packed(self) -> bytes:
        """All its fields for changes_to(), with a checksum in place of each asset."""
        return zlib.compress(pickle.dumps({name: _or_checksum(value) for name, value in self._values.items()}), 1)

    def changes_to(self, packed: bytes) -> dict[str, Any]:
        """The changes that turn this model into another's. Raises ValueError if their sizes or assets differ."""
        theirs = pickle.loads(zlib.decompress(packed))
        changes = _differing(theirs, {name: _or_checksum(value) for name, value in self._values.items()})
        for name, value in changes.items():
            if type(value) is str or np.shape(value) != np.shape(self._values[name]):
                raise ValueError(f"the saved env has another MuJoCo model, whose `{name}` does not fit this one")
        return changes

    def field(self, name: str) -> Any:
        return self._values[name]

    def changes_in(self, model: Any) -> dict[str, Any]:
        return {} if _key_of(model) == self._key else _differing(_values_of(model), self._values)

    def set_changes(self, model: Any, changes: dict[str, Any]) -> None:
        """Applies these changes to `model`, and undoes all others."""
        if not changes.keys() <= self._values.keys():
            raise ValueError("the saved MuJoCo model has fields that this one lacks")
        for name in {*self.changes_in(model), *changes}:
            _store(model, name, changes.get(name, self._values[name]))

    def inputs_in(self, data: Any) -> dict[str, Any]:
        return _differing({name: getattr(data, name) for name in _INPUTS}, self._inputs)

    def set_inputs(self, data: Any, inputs: dict[str, Any]) -> None:
        for name in _INPUTS:
            _store(data, name, inputs.get(name, self._inputs[name]))


def save_data(data: Any) -> list[bytes]:
    """All of mjData, with its contacts: MuJoCo's own pickle, with the model cut out."""
    return [zlib.compress(part, 1) for part in data.__getstate__().split(offsets.compiled(data.model), 1)]


def load_data(data: Any, saved: list[bytes]) -> None:
    kind = sys.modules["mujoco"].MjData
    loaded = kind.__new__(kind)
    loaded.__setstate__(offsets.compiled(data.model).join(map(zlib.decompress, saved)))
    if (loaded.nbuffer, loaded.narena) != (data.nbuffer, data.narena):
        raise ValueError("the saved env has another MuJoCo model")
    copy_data(data, loaded._address)


def copy_data(data: Any, source: int) -> None:
    """Copies the mjData at the address `source`. Older Python bindings lack mj_copyData(), so this uses ctypes."""
    addresses = map(ctypes.c_void_p, (data._address, data.model._address, source))
    ctypes.CDLL(offsets.library_path()).mj_copyData(*addresses)

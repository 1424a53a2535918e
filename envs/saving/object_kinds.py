"""The kinds of object that envring._envs.saving.graphs restores in place. Snapshots store their names and contents."""

import collections
import contextlib
import copy
import ctypes
import functools
import io
import random
import sys
import types
from collections.abc import Iterable
from typing import Any, Generic

import gymnasium as gym
import numpy as np
from envring._envs.families import registry
from envring._envs.saving.errors import LOAD, SAVE
from envring._envs.saving.kind import Contents, Kind, is_a
from envring._shared.imports import STANDARD_LIBRARY
from envring._shared.pickling import MAIN_NAMES

_MOST_CHILDREN = 256
_PIECE = 1 << 18  # arrays are compared in pieces of so many elements, to need no copies
_HEAP_TYPE = 1 << 9
_FLAGS = _HEAP_TYPE | 1 << 8 | 1 << 7  # a class written in C is static, or immutable, or has no constructor
# These libraries' objects stand for something outside the process, and many pickle without it.
_SIMULATORS = ("libsumo", "pybullet", "pybullet_utils", "traci")
_HANDLES = (*_SIMULATORS, "grpc", "multiprocessing", "ray", "subprocess", "zmq")


def module_of(named: Any) -> str:
    """The name of the module of a class or a function. Some of SWIG's classes have none."""
    return str(getattr(named, "__module__", ""))


@functools.cache
def is_a_library(module: str) -> bool:
    """Whether the module is a library's and not the user's own code, which may be installed as editable."""
    if module in MAIN_NAMES or module not in sys.modules:
        return False
    file = getattr(sys.modules[module], "__file__", None)
    if not isinstance(file, str):  # built in, or a package with no __init__.py
        return not hasattr(sys.modules[module], "__path__")
    return file.startswith(STANDARD_LIBRARY) or "-packages/" in file or module.startswith("envring")


def is_a_decorators(function: Any) -> bool:
    """Whether a library's decorator has made this function in place of a user's."""
    return is_a_library(str(function.__globals__.get("__name__"))) and not is_a_library(module_of(function))


def is_handle(obj: Any) -> bool:
    if type(obj) is types.ModuleType:
        return obj.__name__.partition(".")[0] in _SIMULATORS
    if issubclass(type(obj), io.IOBase):
        return not issubclass(type(obj), io.StringIO | io.BytesIO) and obj not in (sys.stdout, sys.stderr)
    return module_of(type(obj)).partition(".")[0] in _HANDLES


def settings_in(values: dict[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in values.items() if type(value) in (bool, int, float, str)}


class Instance(Kind):
    by_attribute = True

    def origin(self, obj: Any) -> Any:
        """The object's settings: its attributes that are numbers or texts."""
        return settings_in(self.attributes(obj))

    def attributes(self, obj: Any) -> Contents:
        own = dict(getattr(obj, "__dict__", ()))
        for name, slot in _slots_of(type(obj)).items():
            with contextlib.suppress(AttributeError):
                own[name] = slot.__get__(obj)
        return own

    def children(self, obj: Any) -> Iterable[tuple[str, Any]]:
        return ((f".{name}", value) for name, value in self.attributes(obj).items())

    def recipe(self, obj: Any) -> Any:
        """The object's first class that is not ours, since the names of our own classes are private."""
        return next(cls for cls in type(obj).__mro__ if not module_of(cls).startswith("envring."))

    def blank(self, recipe: Any) -> Any:
        cls, attributes = recipe if type(recipe) is tuple else (recipe, {})
        self.load(obj := cls.__new__(cls), attributes, None)
        return obj

    def save(self, obj: Any, origin: Any) -> Contents:
        return self.attributes(obj)

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        slots = _slots_of(type(obj))
        for name in self.attributes(obj).keys() - contents.keys():
            slots[name].__delete__(obj) if name in slots else vars(obj).pop(name)
        for name, value in contents.items():
            slots[name].__set__(obj, value) if name in slots else vars(obj).update({name: value})


def _slots_of(cls: type) -> dict[str, Any]:
    members = (item for base in cls.__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    return {name: member for name, member in members if type(member) is types.MemberDescriptorType}


class SelfSaving(Kind):
    """An object with its own methods to save and load. An env's random stream is saved beside what they give."""

    order = 3

    def save(self, obj: Any, origin: Any) -> Contents:
        streams = ("_np_random", "_np_random_seed") if issubclass(type(obj), gym.Env) else ()
        if not callable(getattr(type(obj), LOAD, None)):
            raise TypeError(f"it has {SAVE}() and no {LOAD}(state)")
        return {f"{SAVE}()": getattr(obj, SAVE)(), **{name: vars(obj)[name] for name in streams if name in vars(obj)}}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        getattr(obj, LOAD)(contents[f"{SAVE}()"])
        for name in contents.keys() - {f"{SAVE}()"}:  # afterwards, since loading may well reset the env
            vars(obj)[name] = contents[name]


class Container(Kind):
    def origin(self, obj: Any) -> Any:
        return settings_in(obj) if isinstance(obj, dict) and len(obj) <= _MOST_CHILDREN else {}

    def children(self, obj: Any) -> Iterable[tuple[str, Any]]:
        if len(obj) > _MOST_CHILDREN or type(obj) in (set, bytearray):
            return ()
        if not isinstance(obj, dict):
            return ((f"[{place}]", item) for place, item in enumerate(obj))
        keys = (repr(key) if type(key) in (str, int) else f"#{place}" for place, key in enumerate(obj))
        return ((f"[{key}]", item) for key, item in zip(keys, obj.values(), strict=True))

    def recipe(self, obj: Any) -> Any:
        return type(obj), getattr(obj, "maxlen", None)

    def blank(self, recipe: Any) -> Any:
        return recipe[0]() if recipe[1] is None else recipe[0](maxlen=recipe[1])

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"": copy.copy(obj)}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        if "layout" in contents:  # a set, as format 2 may have it: its items, and then the form of its hash table
            contents = {"": contents["layout"][0]}
        kept = [(key, obj[key]) for key in contents.get("kept", ()) if key in obj]  # a dict's settings
        obj.clear()
        (obj.update if isinstance(obj, dict | set) else obj.extend)(contents[""])
        for key, value in kept:
            obj[key] = value
        if type(obj) is collections.defaultdict:
            obj.default_factory = contents[""].default_factory


class Array(Kind):
    def recipe(self, obj: Any) -> Any:
        return obj.shape, obj.dtype

    def blank(self, recipe: Any) -> Any:
        return np.zeros(*recipe)

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"": np.array(obj)}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        saved = contents[""]
        pieces = (slice(start, start + _PIECE) for start in range(0, obj.size, _PIECE))
        # A needless write would unshare its pages.
        if obj.dtype.hasobject or any(obj.flat[piece].tobytes() != saved.flat[piece].tobytes() for piece in pieces):
            obj[...] = saved


class Tensor(Kind):
    def recipe(self, obj: Any) -> Any:
        return tuple(obj.shape), obj.dtype

    def blank(self, recipe: Any) -> Any:
        return sys.modules["torch"].zeros(recipe[0], dtype=recipe[1])

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"": obj.detach().cpu().clone(), "learns": obj.requires_grad, "grad": obj.grad}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        obj.data.copy_(contents[""])
        obj.requires_grad, obj.grad = contents["learns"], contents["grad"]


class Stream(Kind):
    def recipe(self, obj: Any) -> Any:
        return type(obj), type(getattr(obj, "bit_generator", None))

    def blank(self, recipe: Any) -> Any:
        return recipe[0](recipe[1]()) if recipe[0] is np.random.Generator else recipe[0]()

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"": getattr(obj, "bit_generator", obj).__getstate__()}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        getattr(obj, "bit_generator", obj).__setstate__(contents[""])


class SharedNumbers(Kind):
    """A Value or an Array of multiprocessing's."""

    def _bytes(self, obj: Any) -> memoryview:
        raw = obj.get_obj() if hasattr(obj, "get_obj") else obj
        return memoryview((ctypes.c_char * ctypes.sizeof(raw)).from_buffer(raw)).cast("B")

    def recipe(self, obj: Any) -> Any:
        return len(self._bytes(obj))

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"": bytes(self._bytes(obj))}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        self._bytes(obj)[:] = contents[""]


class Code(Kind):
    """A function stays as it is, and what it has captured is restored."""

    def children(self, obj: Any) -> Iterable[tuple[str, Any]]:
        if type(obj) is types.MethodType:
            return [(".__self__", obj.__self__)]
        if type(obj) is functools.partial:
            return [(".func", obj.func), (".args", obj.args), (".keywords", obj.keywords)]
        cells = zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
        if is_a_decorators(obj):
            return [(".__wrapped__", vars(obj).get("__wrapped__"))]
        own = () if is_a_library(module_of(obj)) else ("__defaults__", "__kwdefaults__", "__dict__")
        return [*((f"<{name}>", cell) for name, cell in cells), *((f".{name}", getattr(obj, name)) for name in own)]

    def save(self, obj: Any, origin: Any) -> Contents:
        return dict(self.children(obj))


class Cell(Kind):
    def children(self, obj: Any) -> Iterable[tuple[str, Any]]:
        return [("*", value) for value in self.save(obj, None).values()]

    def blank(self, recipe: Any) -> Any:
        return types.CellType()

    def save(self, obj: Any, origin: Any) -> Contents:
        with contextlib.suppress(ValueError):  # the cell is empty
            return {"": obj.cell_contents}
        return {}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        for value in contents.values():
            obj.cell_contents = value


KINDS: dict[str, Kind] = {
    "array": Array(), "cell": Cell(), "code": Code(), "container": Container(), "instance": Instance(), "kept": Kind(),
    "self-saving": SelfSaving(), "shared": SharedNumbers(), "stream": Stream(), "tensor": Tensor(), **registry.KINDS,
}  # fmt: skip
_CONTAINERS = (dict, list, set, bytearray, collections.deque, collections.OrderedDict, collections.defaultdict)
_BY_TYPE: dict[type, str] = {
    **dict.fromkeys(_CONTAINERS, "container"),
    **dict.fromkeys((np.random.Generator, np.random.RandomState, random.Random), "stream"),
    **dict.fromkeys((types.FunctionType, types.MethodType, functools.partial), "code"),
    object: "kept",
    types.CellType: "cell",
    types.SimpleNamespace: "instance",
}


def is_all_attributes(obj: Any) -> bool:
    """Whether the object's attributes are all its state. Only a library's own way of pickling says otherwise.

    The pickling of a user's class may drop a connection and with it state, as Gymnasium's EzPickle drops everything.
    """
    cls: Any = type(obj)
    if issubclass(cls, gym.Env | gym.utils.EzPickle) or is_a(obj, "torch.nn", "Module"):
        return True
    bases = [base for base in cls.__mro__ if base not in (object, Generic)]
    is_pythons = bases and all(base.__flags__ & _FLAGS == _HEAP_TYPE for base in bases)
    if not is_pythons or cls.__new__ is not object.__new__ or is_handle(obj):
        return False
    if (cls.__reduce_ex__, cls.__reduce__) != (object.__reduce_ex__, object.__reduce__):
        return False
    return not any("__getstate__" in vars(base) and is_a_library(module_of(base)) for base in bases)


def kind_of(obj: Any) -> str | None:
    """The name of the object's kind, or None if it is saved by value."""
    cls = type(obj)
    if cls in _BY_TYPE:
        return _BY_TYPE[cls]
    if cls in (np.ndarray, np.memmap):
        return "array" if obj.flags.writeable else "kept" if cls is np.memmap else None
    if hasattr(cls, SAVE):
        return "self-saving"
    for name, kind in registry.KINDS.items():
        if kind.covers(obj):
            return name
    if is_a(obj, "torch", "Tensor"):
        return "tensor" if obj.is_leaf else None
    if is_a(obj, "multiprocessing.sharedctypes", "SynchronizedBase") or (
        issubclass(cls, ctypes.Array | ctypes._SimpleCData) and hasattr(obj, "_wrapper")
    ):
        return "shared"
    return "instance" if is_all_attributes(obj) else None

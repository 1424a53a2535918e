"""Pickles what is not an anchor of envring._envs.saving.graphs, in a form that another run of the script can open.

Snapshots store these persistent ids, and no name of envring's own:
    ("anchor", kind, path, recipe)
    ("outside", name)                   an object of another graph
    ("class", label, pickle or None)    one that the script or a function has defined
    ("function", label)                 one of the script's
    ("code", Python's magic number, marshalled code)
    ("setter",)                         a function that updates an object's attributes from a dict
    ("view", array, offset, shape, strides, dtype, writeable)
    ("field", a simulator's struct, name)
    ("named", the same, method, id)     as data.body("torso") gives
    ("set", items, *the form of its hash table)    only read
    ("surface", size, compressed pixels, format) and ("clock",), of pygame
"""

import contextlib
import copyreg
import functools
import importlib.util
import marshal
import pickle
import types
import zlib
from collections.abc import Callable
from typing import IO, Any

import cloudpickle
import numpy as np
from envring._envs.saving import object_kinds
from envring._envs.saving.kind import Kind
from envring._shared.imports import package_of
from envring._shared.pickling import MAIN_NAMES, from_main

_SCALARS = frozenset((type(None), bool, int, float, str, bytes, tuple))


def is_dynamic(named: Any) -> bool:
    """Whether a class or a function was defined by the script or inside a function."""
    return object_kinds.module_of(named) in MAIN_NAMES or "<locals>" in named.__qualname__


def label_of(named: Any) -> str:
    return f"{'__main__' if named.__module__ in MAIN_NAMES else named.__module__}:{named.__qualname__}"


def _in_main(label: str) -> Any:
    module, _, name = label.partition(":")
    with contextlib.suppress(AttributeError):
        return from_main(name) if module == "__main__" else None
    return None


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _set_attributes(obj: Any, attributes: dict[str, Any]) -> None:
    object_kinds.KINDS["instance"].load(obj, attributes, None)


class Pickler(cloudpickle.Pickler):
    def __init__(
        self, file: IO[bytes], refer: Callable[[Any], Any], classes: dict[str, type], structs: list[tuple[Kind, Any]]
    ):
        """`refer` gives the id of an anchor, once for each. Arrays may be views of a simulator's `structs`."""
        super().__init__(file, protocol=5)
        self._refer, self._classes, self._structs = refer, classes, structs
        self._packages = {package_of(type(struct).__module__) for _, struct in structs}
        self._ids: dict[int, tuple[Any, Any]] = {}  # each entry holds its object, so that its id is not reused

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) in _SCALARS:
            return None
        if id(obj) not in self._ids:
            if (found := self._refer(obj) or self._special(obj)) is None:
                return None
            self._ids[id(obj)] = obj, found
        return self._ids[id(obj)][1]

    def _special(self, obj: Any) -> Any:
        cls = type(obj)
        if cls is np.ndarray:
            return None if obj.dtype.hasobject or not obj.size else self._view(obj)
        if issubclass(cls, type) and is_dynamic(obj):
            label = label_of(obj)
            return (
                "class",
                label,
                None if obj in (self._classes.get(label), _in_main(label)) else cloudpickle.dumps(obj),
            )
        if cls is types.CodeType:
            return "code", importlib.util.MAGIC_NUMBER, marshal.dumps(obj)
        if obj is _set_attributes:
            return ("setter",)
        if cls is types.FunctionType and obj.__module__ in MAIN_NAMES and _in_main(label_of(obj)) is obj:
            return "function", label_of(obj)
        package = package_of(object_kinds.module_of(cls))
        for kind, struct in self._structs if package in self._packages else ():
            if call := kind.call_for(struct, obj):
                return "named", struct, *call
        if package == "pygame" and cls.__name__ == "Surface":
            layout = "RGBA" if obj.get_masks()[3] else "RGB"
            pixels = importlib.import_module("pygame").image.tobytes(obj, layout)
            return "surface", obj.get_size(), zlib.compress(pixels, 1), layout
        return ("clock",) if package == "pygame" and cls.__name__ == "Clock" else None

    @functools.cached_property
    def _fields(self) -> list[tuple[Any, str, np.ndarray]]:
        return [(struct, *field) for kind, struct in self._structs for field in kind.arrays(struct)]

    def _view(self, array: np.ndarray) -> Any:
        """Pickles a view as a view, so that it goes on showing the changes of its base."""
        if array.base is None and not array.flags.forc:  # a pickle would reorder it, which changes its sums
            return "view", array.flatten("K"), 0, array.shape, array.strides, array.dtype, array.flags.writeable
        whole = array
        while type(whole.base) is np.ndarray:
            whole = whole.base
        for struct, name, field in () if whole.flags.owndata else self._fields:
            if field is array:
                return "field", struct, name
            if 0 <= _address(array) - _address(field) < field.nbytes:
                whole = field
                break
        if whole is array or not whole.flags.c_contiguous:
            return None
        offset = _address(array) - _address(whole)
        return "view", whole, offset, array.shape, array.strides, array.dtype, array.flags.writeable

    def reducer_override(self, obj: Any) -> Any:
        if object_kinds.is_handle(obj):
            name = obj.__name__ if type(obj) is types.ModuleType else f"a {type(obj).__name__}"
            raise TypeError(f"{name} keeps its state outside Python's objects")
        if type(obj) is types.MethodType and getattr(obj.__self__, getattr(obj, "__name__", ""), None) == obj:
            return getattr, (obj.__self__, obj.__name__)
        if hasattr(type(obj), object_kinds.SAVE):
            raise TypeError(f"a {type(obj).__name__} can save itself only if it is made with the env")
        has_own_way = any("__getstate__" in vars(base) for base in type(obj).__mro__[:-1])
        if has_own_way and object_kinds.is_all_attributes(obj):
            new = copyreg.__newobj__  # type: ignore[attr-defined]
            return new, (type(obj),), object_kinds.Instance().attributes(obj), None, None, _set_attributes
        return super().reducer_override(obj)


class Unpickler(pickle.Unpickler):
    def __init__(
        self, file: IO[bytes], resolve: Callable[..., Any], classes: dict[str, type], from_outside: Any
    ) -> None:
        super().__init__(file)
        self._resolve, self._classes, self._from_outside = resolve, classes, from_outside
        self._loaded: dict[int, tuple[Any, Any]] = {}
        self.met: list[Any] = []  # the classes and the functions that were named, and what the persistent ids gave

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        self.met += [] if name.startswith("__") else [found]  # NumPy's helpers for pickles have such names
        return found

    def persistent_load(self, given: Any) -> Any:
        if id(given) not in self._loaded:
            self._loaded[id(given)] = given, getattr(self, f"_{given[0]}")(*given[1:])
            self.met.append(self._loaded[id(given)][1])
        return self._loaded[id(given)][1]

    def _anchor(self, kind: str, path: str, recipe: Any) -> Any:
        return self._resolve(kind, path, recipe)

    def _outside(self, name: Any) -> Any:
        if self._from_outside is None:
            raise ValueError("the saved env shares an object with its trainer, so it must be in a DummyVecEnv")
        return self._from_outside(name)

    def _class(self, label: str, copy: bytes | None) -> Any:
        found = self._classes.get(label) or _in_main(label) or (copy and pickle.loads(copy))
        if not found:
            raise ValueError(f"the saved env needs {label.replace(':', '.')}, which this program lacks")
        return found

    def _function(self, label: str) -> Any:
        return self._class(label, None)

    def _code(self, magic: bytes, code: bytes) -> Any:
        if magic != importlib.util.MAGIC_NUMBER:
            raise ValueError("a saved lambda or inner function opens only in the version of Python that saved it")
        return marshal.loads(code)

    def _setter(self) -> Any:
        return _set_attributes

    def _field(self, struct: Any, name: str) -> np.ndarray:
        return getattr(struct, name)

    def _named(self, struct: Any, method: str, number: int) -> Any:
        return getattr(struct, method)(number)

    def _set(self, items: list[Any], *_table: Any) -> set[Any]:
        return set(items)

    def _view(self, whole: np.ndarray, offset: int, shape: Any, strides: Any, dtype: Any, writeable: bool) -> Any:
        view = np.ndarray(shape, dtype, whole, offset, strides)
        view.flags.writeable = writeable
        return view

    def _surface(self, size: tuple[int, int], pixels: bytes, layout: str) -> Any:
        pygame = importlib.import_module("pygame")
        surface = pygame.Surface(size, pygame.SRCALPHA if layout == "RGBA" else 0)
        surface.blit(
            pygame.image.frombytes(zlib.decompress(pixels), size, layout), (0, 0), special_flags=pygame.BLEND_RGBA_MAX
        )
        return surface

    def _clock(self) -> Any:
        return importlib.import_module("pygame").time.Clock()

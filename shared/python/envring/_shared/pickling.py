"""Pickling between a trainer and its workers, for what the value codec does not write itself.

It is cloudpickle with multiprocessing's reducers, so that lambdas cross and shared objects stay shared.
A class of the script's exists once in each process: it is looked up by the id that cloudpickle tracks
it with, then by its name, and is copied only to a process that has neither.
"""

import contextlib
import functools
import io
import pickle
import sys
import types
from collections.abc import Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
from cloudpickle import cloudpickle as internals

MAIN_NAMES = ("__main__", "__mp_main__")

loads = pickle.loads
tracking_id = internals._get_or_create_tracker_id


def from_main(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), sys.modules["__main__"])


def is_from_main(obj: Any) -> bool:
    """Whether `obj` is a class or a function that the main script defines."""
    return issubclass(type(obj), type | types.FunctionType) and obj.__module__ in MAIN_NAMES


def main_classes() -> dict[str, str]:
    """The names of the script's classes, by their tracking ids."""
    classes = [value for value in list(vars(sys.modules["__main__"]).values()) if is_from_main(value)]
    return {tracking_id(cls): cls.__qualname__ for cls in classes if isinstance(cls, type)}


def adopt(classes: Mapping[str, str]) -> None:
    """Makes copies of the script's classes unpickle as this worker's own imports of them.

    `classes` is the trainer's main_classes().
    """
    to_trainer.classes.update(classes)
    for key, name in classes.items():
        with contextlib.suppress(AttributeError):
            if isinstance(own := from_main(name), type):
                internals._lookup_class_or_track(key, own)


def _class_of(key: str, name: str, copy: bytes | None) -> type:
    found = internals._DYNAMIC_CLASS_TRACKER_BY_ID.get(key)
    if found is not None:
        return found
    try:
        return from_main(name)
    except AttributeError:
        if copy is None:
            raise
    return loads(copy)


class SharingPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, moves_tensors: bool = False, **options: Any) -> None:
        """With `moves_tensors`, a tensor is moved to shared memory, as by a pipe.

        Otherwise it is shared only if it is in shared memory already.
        """
        super().__init__(file, **options)
        self.shared: list[Any] = []  # what multiprocessing's reducers were used for
        self._moves_tensors = self._shares_storage = moves_tensors

    def reducer_override(self, obj: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(obj, torch.Tensor):
            # Decide now whether to share the tensor's storage, which is pickled next.
            in_graph = obj.requires_grad and not obj.is_leaf
            strided = obj.layout is torch.strided
            self._shares_storage = (
                not in_graph and strided and (self._moves_tensors or (obj.is_cpu and obj.is_shared()))
            )
        reduce = ForkingPickler._extra_reducers.get(type(obj))  # type: ignore[attr-defined]
        if reduce is None or not self._is_shared(obj, reduce.__module__):
            return super().reducer_override(obj)
        self.shared.append(obj)
        return reduce(obj)

    def _is_shared(self, obj: Any, reducers_module: str) -> bool:
        if reducers_module == "torch.multiprocessing.reductions":
            return self._shares_storage
        if reducers_module == "multiprocessing.sharedctypes":
            return hasattr(obj, "_wrapper")  # the reducer is registered for every c_int
        return type(obj).__module__ not in ("builtins", "functools")  # cloudpickle does better with methods


class _Message(SharingPickler):
    def __init__(self, file: io.BytesIO, courier: "Courier", moves_tensors: bool) -> None:
        super().__init__(file, moves_tensors)
        self._courier = courier

    def _is_shared(self, obj: Any, reducers_module: str) -> bool:
        return self._courier.same_machine and super()._is_shared(obj, reducers_module)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, type) and (obj.__module__ in MAIN_NAMES or "<locals>" in obj.__qualname__):
            key, copy = tracking_id(obj), None
            if key not in self._courier.classes:
                with contextlib.suppress(Exception) if "<" not in obj.__qualname__ else contextlib.nullcontext():
                    copy = cloudpickle.dumps(obj)
            return _class_of, (key, obj.__qualname__, copy)
        if isinstance(obj, types.FunctionType) and self._courier.is_there(obj):
            return from_main, (obj.__qualname__,)
        return super().reducer_override(obj)


class _Copy(_Message):
    def _is_shared(self, obj: Any, reducers_module: str) -> bool:
        if super()._is_shared(obj, reducers_module):
            raise pickle.PicklingError(f"a {type(obj).__name__} is shared, and not copied")
        return False


class Courier:
    """Pickles for the other side of one pool, and knows which of the script's globals that side has."""

    def __init__(self, names: Iterable[str] = (), same_machine: bool = True) -> None:
        """`names` are those of the script's globals that the other side has too."""
        main = vars(sys.modules["__main__"])
        self._names = {name for name in names if name in main}
        self._functions = {main[name] for name in self._names if type(main[name]) is types.FunctionType}
        self.classes = {key for key, name in main_classes().items() if name in self._names} if self._names else set()
        self.same_machine = same_machine
        self.handovers = 0  # counts shared objects, whose pickles can be loaded only once

    def is_there(self, function: types.FunctionType) -> bool:
        """Whether the other side has this function, and every global that it comes to use."""
        main = vars(sys.modules["__main__"])
        if function not in self._functions or not is_from_main(function):
            return False
        reached = [function]
        for each in reached:
            used = [name for name in internals._extract_code_globals(each.__code__) if name in main]
            if not self._names.issuperset(used):
                return False
            called = (main[name] for name in used if isinstance(main[name], types.FunctionType))
            reached += [other for other in called if is_from_main(other) and other not in reached]
        return function.__qualname__ in self._names and main.get(function.__qualname__) is function

    def dumps(self, obj: Any, moves_tensors: bool = False) -> bytes:
        file = io.BytesIO()
        pickler = _Message(file, self, moves_tensors)
        pickler.dump(obj)
        self.handovers += len(pickler.shared)
        return file.getvalue()

    def dumps_copy(self, obj: Any) -> bytes:
        """A pickle that can be loaded any number of times. Raises for an object that would be shared."""
        _Copy(file := io.BytesIO(), self, False).dump(obj)
        return file.getvalue()

    def dumps_call(self, obj: Any) -> bytes:
        return self.dumps(obj, moves_tensors=True)


# The courier with which a worker pickles for its trainer.
to_trainer = Courier()

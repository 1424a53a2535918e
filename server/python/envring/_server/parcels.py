"""Carries env functions to fresh interpreters in one file, with each piece of their data in it once.

Every env still gets objects of its own. An array is mapped from the file, and copied a page at a time
if the env writes to it.
"""

import collections
import contextlib
import dataclasses
import functools
import io
import mmap
import os
import pickle
import types
from collections.abc import Iterator, Sequence
from multiprocessing import context
from typing import Any, BinaryIO

import numpy as np
from envring import _loop
from envring._shared import pickling

_LARGE = 1 << 16
Span = tuple[int, int]  # an offset in the file, and a size


@dataclasses.dataclass(frozen=True)
class Parcel:
    # The last pickle is the object's own. One before it holds what the object has in common with others.
    pickles: tuple[bytes | Span, ...] = ()
    buffers: tuple[Span, ...] = ()

    def open(self, file: int) -> Any:
        pieces = (piece if isinstance(piece, bytes) else _loop.map_private(file, *piece) for piece in self.pickles)
        buffers = [_loop.map_private(file, *span) for span in self.buffers]
        unpickler = pickle.Unpickler(io.BytesIO(b"".join(pieces)), buffers=buffers)
        return [unpickler.load() for _ in self.pickles][-1]


@dataclasses.dataclass
class _Inherited:
    """multiprocessing's DupFd, for a descriptor that every worker has under the trainer's number."""

    fd: int

    def detach(self) -> int:
        return os.dup(self.fd)


def _keep_if_small(large: list[pickle.PickleBuffer], buffer: pickle.PickleBuffer) -> bool:
    """Returns whether `buffer` goes in the pickle itself, and else adds it to `large`."""
    if buffer.raw().nbytes < _LARGE:
        return True
    large.append(buffer)
    return False


class _Noting(pickling.SharingPickler):
    def __init__(self, packer: "Packer", after: "_Noting | None" = None) -> None:
        """This pickler refers to the objects that `after` has pickled, and does not pickle them again."""
        self.file = io.BytesIO()
        self.large: list[pickle.PickleBuffer] = []
        super().__init__(self.file, buffer_callback=functools.partial(_keep_if_small, self.large))
        self._packer = packer
        if after is not None:
            self.memo, self.globals_ref = after.memo, dict(after.globals_ref)  # type: ignore[has-type]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, types.ModuleType):
            self._packer.modules[obj.__name__] = True
        elif isinstance(obj, type | types.FunctionType):
            self._packer.modules[obj.__module__ or "builtins"] |= "<" not in obj.__qualname__
            if isinstance(obj, type) and obj.__module__ in pickling.MAIN_NAMES:
                self._packer.classes[pickling.tracking_id(obj)] = obj.__qualname__
        elif str(type(obj).__module__).startswith("multiprocessing."):  # some types have a descriptor there
            self._packer.kept.append(obj)
        return super().reducer_override(obj)


class Packer:
    """Pickles objects into the file. To multiprocessing's reducers, it is the Popen of a process being started."""

    DupFd = _Inherited

    def __init__(self, file: BinaryIO) -> None:
        # The modules that the pickles refer to, and whether each is needed. A lambda is copied without its module.
        self.modules: dict[str, bool] = collections.defaultdict(bool)
        self.classes: dict[str, str] = {}  # the script's classes that were copied, as in pickling.main_classes()
        self.fds: set[int] = set()  # the descriptors that workers must inherit
        self.kept: list[Any] = []  # locks and the like, which a later worker finds only while they live
        self._file = file
        self._written: dict[Span, tuple[Span, Any]] = {}  # by address and size, with the owner of that address

    def duplicate_for_child(self, fd: int) -> int:
        self.fds.add(fd)
        return fd

    @contextlib.contextmanager
    def spawning(self) -> Iterator[None]:
        """Lets locks and queues be pickled within this block."""
        context.set_spawning_popen(self)  # type: ignore[arg-type]
        try:
            yield
        finally:
            context.set_spawning_popen(None)

    def pack(self, obj: Any) -> Parcel:
        return self._wrap(self._pickle(obj))

    def pack_all(self, objects: Sequence[Any]) -> list[Parcel]:
        distinct = list({id(obj): obj for obj in objects}.values())
        common = self._common(distinct[0], distinct[-1]) if len(distinct) > 1 else None
        base = self._wrap(common) if common is not None else Parcel()
        parcels = {id(obj): self._wrap(self._pickle(obj, common), base) for obj in distinct}
        return [parcels[id(obj)] for obj in objects]

    def _common(self, first: Any, last: Any) -> _Noting | None:
        """A pickle of the objects that `first` and `last` both hold, or None if there is little to gain."""
        trial = self._pickle(first)
        if trial.file.tell() < _LARGE:
            return None
        in_first = trial.memo.copy()
        del trial
        in_both = sorted(in_first[key] for key in self._pickle(last).memo.copy() if key in in_first)
        return self._pickle([obj for _, obj in in_both])

    def _pickle(self, obj: Any, after: _Noting | None = None) -> _Noting:
        pickler = _Noting(self, after)
        pickler.dump(obj)
        self.kept += pickler.shared
        return pickler

    def _wrap(self, pickler: _Noting, base: Parcel = Parcel()) -> Parcel:
        data = pickler.file.getvalue()
        own = data if len(data) < _LARGE else self.write(data)
        return Parcel((*base.pickles, own), (*base.buffers, *map(self._write_once, pickler.large)))

    def _write_once(self, buffer: pickle.PickleBuffer) -> Span:
        data = np.frombuffer(buffer.raw(), np.uint8)
        key = (data.ctypes.data, data.size)
        if key not in self._written:
            self._written[key] = (self.write(data.data), data)
        return self._written[key][0]

    def write(self, data: bytes | memoryview) -> Span:
        offset = self._file.seek(-self._file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
        self._file.write(data)
        self._file.flush()
        return offset, len(data)

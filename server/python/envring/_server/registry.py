"""Carries the trainer's Gymnasium registry to a fresh interpreter."""

import contextlib
import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from envring._server import libraries
from envring._server.parcels import Packer, Parcel
from envring._shared import pickling


def _place_in_main(entry_point: Any) -> tuple[str, int] | None:
    """The name and line of a class or function of the script's, which are the same in every process that imports it."""
    if not pickling.is_from_main(entry_point):
        return None
    return entry_point.__qualname__, getattr(getattr(entry_point, "__code__", None), "co_firstlineno", 0)


@dataclasses.dataclass
class _Entry:
    spec: Parcel
    package: str = ""  # the package that registered the id, and would warn if it were imported later
    # The fields below are for an entry point in the script. `copy` is for a worker whose own import of the script lacks
    # the entry point.
    place: tuple[str, int] | None = None
    name: str = ""  # set if the entry point is given as "__main__:name"
    copy: Parcel | None = None


class Registry:
    def __init__(self, packer: Packer) -> None:
        self._entries: dict[str, _Entry] = {}
        for env_id, spec in gym.registry.items():
            with contextlib.suppress(Exception):
                self._entries[env_id] = self._pack(spec, packer)
        self.packages = {entry.package for entry in self._entries.values()} - {""}

    @staticmethod
    def _pack(spec: Any, packer: Packer) -> _Entry:
        target = spec.entry_point
        if place := _place_in_main(target):
            spec = copy.copy(spec)
            spec.entry_point = None
        entry = _Entry(packer.pack(spec), place=place)
        module, _, name = target.partition(":") if isinstance(target, str) else ("", "", "")
        if module in pickling.MAIN_NAMES:
            entry.name = name
        elif (package := module.partition(".")[0]) in sys.modules:
            entry.package = package
        if entry.place or entry.name:
            with contextlib.suppress(Exception):
                entry.copy = packer.pack(target if entry.place else pickling.from_main(name))
        return entry

    def install(self, unpack: Callable[[Parcel], Any]) -> None:
        libraries.load(one.package for key, one in self._entries.items() if one.package and key not in gym.registry)
        for env_id, entry in self._entries.items():
            with contextlib.suppress(Exception):
                spec, own = unpack(entry.spec), getattr(gym.registry.get(env_id), "entry_point", None)
                if entry.place:
                    spec.entry_point = own if _place_in_main(own) == entry.place else unpack(entry.copy or Parcel())
                elif entry.copy and not hasattr(sys.modules["__main__"], entry.name):
                    setattr(sys.modules["__main__"], entry.name, unpack(entry.copy))
                gym.registry[env_id] = spec

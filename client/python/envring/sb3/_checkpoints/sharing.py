"""Keeps shared what the trainer shares with envs in its own process, though each side has a graph of its own."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from envring._envs.saving import anchors, graphs, object_kinds

_CHANGEABLE = ("array", "container", "instance", "self-saving", "stream", "tensor")


class OfTheTrainer:
    """For the envs' graphs: the trainer's objects, and those that several envs have been given.

    The ones that an env holds are listed after the trainer's graph.
    """

    def __init__(self, graph: graphs.Graph, met: dict[int, Any], shared: list[Any]) -> None:
        self._graph, self._met, self.shared = graph, met, shared
        self._places: dict[int, int] = {}
        self._holders: dict[int, tuple[Any, graphs.Graph]] = {}  # each of the other objects, with its first env
        self.has_found_more = False  # whether the envs must be saved again

    def name_of(self, obj: Any, asker: graphs.Graph) -> int | None:
        if not (self._graph.find(obj) or object_kinds.kind_of(obj) in _CHANGEABLE):
            return None
        if id(obj) not in self._met:
            if self._holders.setdefault(id(obj), (obj, asker))[1] is asker:
                return None
            self._met[id(obj)], self.has_found_more = obj, True
        if self._places.setdefault(id(obj), len(self.shared)) == len(self.shared):
            self.shared.append(obj)
        return self._places[id(obj)]

    def object_of(self, name: int) -> Any:
        return self.shared[name]


class OfTheEnvs:
    """For the trainer's graph: the objects that the envs were made with."""

    def __init__(self, each: list[graphs.Graph]) -> None:
        self._each = each
        self._names = {
            id(anchor.get()): (number, graph, anchor)
            for number, graph in enumerate(each)
            for anchor in graph.anchors()
            if anchor.kind != "code"
        }

    def name_of(self, obj: Any, asker: graphs.Graph) -> tuple[Any, ...] | None:
        if id(obj) not in self._names or self._names[id(obj)][2].get() is not obj:
            return None
        number, graph, anchor = self._names[id(obj)]
        return number, anchor.kind, anchor.path, graph.recipe_of(anchor)

    def object_of(self, name: tuple[Any, ...]) -> Any:
        if name[0] >= len(self._each):
            raise ValueError(f"its trainer holds an env's {name[2]}, so the envs must be in a DummyVecEnv")
        return self._each[name[0]].resolve(*name[1:])


@contextlib.contextmanager
def seeing(outside: anchors.Outside, each: Iterable[graphs.Graph]) -> Iterator[None]:
    each = list(each)
    try:
        for graph in each:
            graph.outside = outside
        yield
    finally:
        for graph in each:
            graph.outside = None

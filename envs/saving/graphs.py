"""Saves objects that we do not know, and restores them in place.

An *anchor* is an object that was there from the start, and is known by its path from a root, such as "Maze.walls[0]".
It is restored into the object that had that path in the other process, so all that shares it goes on sharing it.
Everything else is pickled, with its references to anchors.

The format is a series of pickles with one memo. Each anchor that is met has (anchor, kind, path, the names that are
left out, count), and then that many of (name, value). None ends the series. See `pickles` for the persistent ids.
"""

import collections
import contextlib
import dataclasses
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import IO, Any

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.saving import namespaces, object_kinds, pickles, streams
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.kind import Contents, Kind
from envring._shared import agents

_KINDS: dict[str, Kind] = {**object_kinds.KINDS, "names": namespaces.Names()}
_SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_MOST_ANCHORS = 2000
_ROOT = "root"  # stands in place of a recipe for a root
_REPLACEABLE = ("array", "container", "instance", "stream", "tensor")  # kinds that a blank can replace
# Kinds whose objects are kept alive: nothing can take their place, and they hold little memory.
_HELD = ("code", "names", "self-saving", *registry.KINDS)


class _Gone:
    """Stands for a root that this program no longer has, such as a callback."""


class Rules:
    """What a graph leaves out."""

    def left(self, obj: Any, attributes: dict[str, Any]) -> Collection[str]:
        """The attributes of `obj` that are neither saved nor restored."""
        return ()

    def keeps_settings(self, obj: Any) -> bool:
        """Whether the object's numbers and texts that have not changed since the start are left out too."""
        return False

    def follows(self, obj: Any, child: Any) -> bool:
        """Whether to look for anchors in `child`."""
        return True


@dataclasses.dataclass(slots=True)
class Anchor:
    path: str
    kind: str
    get: Callable[[], Any]  # returns the object, or None once it is gone
    origin: Any

    @property
    def handler(self) -> Kind:
        return _KINDS[self.kind]


def labelled(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Labels a graph's roots. A repeated name becomes "name#2". Snapshots and checkpoints store these labels."""
    counts, roots = collections.Counter[str](), {}
    for name, obj in named:
        counts[name] += 1
        roots[name if counts[name] == 1 else f"{name}#{counts[name]}"] = obj
    return roots


class Graph:
    def __init__(self, roots: dict[str, Any], rules: Rules, kept: dict[str, Any]) -> None:
        """Each root's attributes are saved, whatever its class says of pickling. `kept` are not saved at all."""
        self._roots, self._rules, self._finder = dict(roots), rules, namespaces.Finder()
        self._by_path: dict[str, Anchor] = {}
        self._by_id: dict[int, Anchor] = {}
        for path, obj in {**streams.SHARED, **kept}.items():
            self._add(path, "kept", obj)
        for root in roots.values():
            self._finder.follow(type(root), issubclass(type(root), gym.Env) or agents.is_multi_agent(root))
        while True:  # objects lead to code, and code to more objects
            met = self._finder.count
            self._roots |= self._finder.roots
            self.look(_KINDS)
            if met == self._finder.count:
                break
        self._classes = {pickles.label_of(cls): cls for cls in self._finder.classes if pickles.is_dynamic(cls)}

    def look(self, wanted: Collection[str] = _REPLACEABLE) -> None:
        """Makes an anchor of each object that the roots lead to now, if its path is still free."""
        queue, seen = collections.deque(self._roots.items()), dict[int, Any]()
        while queue and len(seen) < _MOST_ANCHORS + len(self._roots):
            path, obj = queue.popleft()
            if id(obj) not in seen:
                seen[id(obj)] = obj
                queue += self._meet(path, obj, wanted)

    def _add(self, path: str, kind: str, obj: Any) -> None:
        get: Callable[[], Any] = lambda: obj  # noqa: E731
        with contextlib.suppress(TypeError):
            get = get if kind in _HELD else weakref.ref(obj)
        self._by_path[path] = self._by_id[id(obj)] = Anchor(path, kind, get, _KINDS[kind].origin(obj))

    def _meet(self, path: str, obj: Any, wanted: Collection[str]) -> list[tuple[str, Any]]:
        """Makes `obj` an anchor if it is of a wanted kind, and returns its children."""
        is_names = type(obj) is namespaces.Namespace
        if wanted is _KINDS:
            self._finder.follow(
                obj if issubclass(type(obj), type | types.FunctionType | types.ModuleType) else type(obj), False
            )
        if (anchor := self.find(obj)) is not None:
            kind: str | None = anchor.kind
        else:
            kind = "names" if is_names else object_kinds.kind_of(obj) or ("instance" if path in self._roots else None)
            if kind is not None and kind in wanted and path not in self._by_path:
                self._add(path, kind, obj)
        if kind is None and type(obj) is not tuple:
            return []
        left = self._left(kind, obj)
        children = _KINDS[kind or "container"].children(obj)
        children = ((step, child) for step, child in children if type(child) not in _SCALARS and step[1:] not in left)
        return [(path + step, child) for step, child in children if self._rules.follows(obj, child)]

    def _left(self, kind: str | None, obj: Any) -> Collection[str]:
        handler = _KINDS.get(kind or "")
        return self._rules.left(obj, handler.attributes(obj)) if isinstance(handler, object_kinds.Instance) else ()

    def find(self, obj: Any) -> Anchor | None:
        anchor = self._by_id.get(id(obj))
        return anchor if anchor is not None and anchor.get() is obj else None

    def contents(self, anchor: Anchor, dropped: Collection[tuple[str, str]] = ()) -> tuple[Contents, list[str]]:
        obj = anchor.get()
        contents = _KINDS[anchor.kind].save(obj, anchor.origin)
        left = set(self._left(anchor.kind, obj))
        if anchor.kind == "instance" and self._rules.keeps_settings(obj):
            left.update(name for name, value in anchor.origin.items() if contents.get(name) is value)
        left.update(name for path, name in dropped if path == anchor.path)
        return {name: value for name, value in contents.items() if name not in left}, sorted(left)

    def anchors(self) -> list[Anchor]:
        return [anchor for anchor in self._by_path.values() if anchor.get() is not None]

    def pickler(self, file: IO[bytes], on_anchor: Callable[[Anchor], None] = lambda _: None) -> pickles.Pickler:
        """A pickler that writes an anchor as a reference, and calls `on_anchor` the first time."""

        def refer(obj: Any) -> tuple[Any, ...] | None:
            anchor = self.find(obj)
            if anchor is None:
                return None
            on_anchor(anchor)
            recipe = _ROOT if anchor.path in self._roots else anchor.handler.recipe(obj)
            return "anchor", anchor.kind, anchor.path, recipe

        structs = [(anchor.handler, anchor.get()) for anchor in self._by_path.values() if anchor.kind in registry.KINDS]
        return pickles.Pickler(file, refer, self._classes, structs)

    def unpickler(self, file: IO[bytes]) -> pickles.Unpickler:
        return pickles.Unpickler(file, self._resolve, self._classes)

    def save(self, file: IO[bytes], extras: Any = None, dropped: Collection[tuple[str, str]] = ()) -> None:
        """Writes the graph. Raises Unsaveable, whose `place` may go into `dropped` to leave that attribute out."""
        queue: list[tuple[Anchor, tuple[str, str]]] = []
        place, where = ("", ""), "the state of the env's simulator"

        pickler = self.pickler(file, lambda anchor: queue.append((anchor, place)))
        try:
            pickler.dump((list(self._roots.values()), extras))
            for anchor, place in queue:
                where = anchor.path
                contents, left = self.contents(anchor, dropped)
                pickler.dump((anchor.get(), anchor.kind, anchor.path, left, len(contents)))
                for name, value in contents.items():
                    if _KINDS[anchor.kind].by_attribute or anchor.kind == "self-saving":
                        place, where = (anchor.path, name), f"{anchor.path}.{name}"
                    pickler.dump((name, value))
            pickler.dump(None)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            raise Unsaveable(f"{where} cannot be saved: {error}", place) from None

    def _resolve(self, kind: str, path: str, recipe: Any) -> Any:
        anchor = self._by_path.get(path)
        obj = anchor.get() if anchor is not None and anchor.kind == kind else None
        if obj is not None and (recipe == _ROOT or _KINDS[kind].recipe(obj) == recipe):
            return obj
        if recipe == _ROOT:
            return _Gone()
        try:
            return _KINDS[kind].blank(recipe)
        except LookupError:
            raise ValueError(f"the saved {path} has no counterpart here") from None

    def read(self, file: IO[bytes]) -> tuple[Any, Callable[[], None]]:
        """Returns the extras, and the function that restores the objects. Until that is called, none has changed."""
        unpickler = self.unpickler(file)
        _, extras = unpickler.load()
        records = collections.deque[Any]()
        while (head := unpickler.load()) is not None:
            contents = dict(unpickler.load() for _ in range(head[4]))
            if type(head[0]) is not _Gone:
                records.appendleft((*head[:4], contents))

        def restore() -> None:
            # An object's parts are loaded before it, since its hash or its own method may need them.
            for obj, kind, path, left, contents in sorted(records, key=lambda one: _KINDS[one[1]].order):
                if isinstance(handler := _KINDS[kind], object_kinds.Instance):
                    own, left = handler.attributes(obj), {*left, *self._left(kind, obj)}
                    contents |= {name: own[name] for name in left if name in own}
                if kind != "self-saving" or not left:
                    handler.load(obj, contents, getattr(self._by_path.get(path), "origin", None))

        return extras, restore

"""Saves objects that we do not know, and restores them in place.

An *anchor* is an object that was there from the start, and is known by its path from a root, such as "Maze.walls[0]".
It is restored into the object that had that path in the other process, so all that shares it goes on sharing it.
Everything else is pickled, with its references to anchors.

The format is a series of pickles with one memo. Each anchor that is met has (anchor, kind, path, the names that are
left out, count, anything), and then that many of (name, value). None ends the series. An anchor with no path is made
anew, as `unrolling` explains. See `pickles` for the persistent ids.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib
import sys
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import IO, Any

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.saving import namespaces, object_kinds, pickles, streams, unrolling
from envring._envs.saving.anchors import KINDS, Anchor, Outside, Rules
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.finder import LATE_MODULE, Finder
from envring._envs.saving.kind import Contents
from envring._shared import agents
from envring._shared.imports import package_of

_SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_MOST_ANCHORS = 2000
_ROOT = "root"  # stands in place of a recipe for a root
_REPLACEABLE = ("array", "container", "instance", "stream", "tensor")  # kinds that a blank can replace
# Kinds whose objects are kept alive: nothing can take their place, and they hold little memory.
_HELD = ("code", "names", "self-saving", *registry.KINDS)


class _Gone:
    """Stands for an anchor that this program no longer has, such as a callback."""

    def __init__(self, path: str) -> None:
        self.error = ValueError(f"the saved {path} has no counterpart here")


def labelled(named: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Labels a graph's roots. A repeated name becomes "name#2". Snapshots and checkpoints store these labels."""
    counts, roots = collections.Counter[str](), {}
    for name, obj in named:
        counts[name] += 1
        roots[name if counts[name] == 1 else f"{name}#{counts[name]}"] = obj
    return roots


@dataclasses.dataclass
class Writing:
    """A graph that was written."""

    met: dict[int, Any]  # its objects by their ids, apart from the extras
    append: Callable[[Any], None]  # writes a value after it, which may refer to those


@dataclasses.dataclass
class Reading:
    """A graph that was read. Until restore() is called, no object has changed."""

    extras: Any
    met: list[Any]  # the anchors, classes and functions that it names
    restore: Callable[..., None]  # may be given the kinds to restore
    read_appended: Callable[[], Any]


@functools.lru_cache(1)
def _modules_now(_count: int) -> frozenset[str]:
    return frozenset(sys.modules)


def _is_too_deep(error: BaseException) -> bool:
    return isinstance(error, RecursionError) or isinstance(error.__cause__, RecursionError)


class Graph:
    def __init__(self, roots: dict[str, Any], rules: Rules, kept: dict[str, Any]) -> None:
        """Each root's attributes are saved, whatever its class says of pickling. `kept` are not saved at all."""
        self._roots, self._rules, self._finder = dict(roots), rules, Finder()
        self._by_path: dict[str, Anchor] = {}
        self._by_id: dict[int, Anchor] = {}
        self._adopted: list[str] = []
        self.outside: Outside | None = None
        self._packages = {package_of(object_kinds.module_of(type(root))) for root in roots.values()}
        self._first_modules, self._module_count = _modules_now(len(sys.modules)), 0
        for path, obj in {**streams.SHARED, **kept}.items():
            self._add(path, "kept", obj)
        for root in roots.values():
            self._finder.follow(type(root), issubclass(type(root), gym.Env) or agents.is_multi_agent(root))
        self._explore()
        self._classes = {pickles.label_of(cls): cls for cls in self._finder.classes if pickles.is_dynamic(cls)}

    def _explore(self) -> None:
        while True:  # objects lead to code, and code to more objects
            met = self._finder.count
            self._roots |= self._finder.roots
            self.look(KINDS)
            if met == self._finder.count:
                break

    def _explore_further(self) -> None:
        """Follows installed code, and modules that were imported since. Only these get further anchors."""
        if self._module_count == len(sys.modules):
            return
        self._module_count, finder = len(sys.modules), self._finder
        finder.follow_again()
        for anchor in self.anchors():
            finder.follow(type(anchor.get()), False) if anchor.kind == "instance" else None
        while new := {label: root for label, root in finder.roots.items() if label not in self._roots}:
            self._roots |= new
            self.look(KINDS, new)

    def adopt(self, roots: dict[str, Any], kept: dict[str, Any]) -> None:
        """Takes objects that were made after the start, in place of those of the last call."""
        for path in self._adopted:
            self._roots.pop(path, None)
            anchor = self._by_path.pop(path)
            self._by_id = {key: other for key, other in self._by_id.items() if other is not anchor}
        self._adopted = [*roots, *kept]
        self._roots |= roots
        for path, obj in (roots | kept).items():
            self._add(path, "kept" if path in kept else "instance", obj)

    def look(self, wanted: Collection[str] = _REPLACEABLE, roots: dict[str, Any] | None = None) -> None:
        """Makes an anchor of each object that the roots lead to now, if its path is still free."""
        queue, seen = collections.deque((roots or self._roots).items()), dict[int, Any]()
        while queue and len(seen) < _MOST_ANCHORS + len(self._roots):
            path, obj = queue.popleft()
            if id(obj) not in seen:
                seen[id(obj)] = obj
                queue += self._meet(path, obj, wanted)

    def _add(self, path: str, kind: str, obj: Any) -> None:
        get: Callable[[], Any] = lambda: obj  # noqa: E731
        with contextlib.suppress(TypeError):
            get = get if kind in _HELD else weakref.ref(obj)
        self._by_path[path] = self._by_id[id(obj)] = Anchor(path, kind, get, KINDS[kind].origin(obj))

    def _meet(self, path: str, obj: Any, wanted: Collection[str]) -> list[tuple[str, Any]]:
        """Makes `obj` an anchor if it is of a wanted kind, and returns its children."""
        is_names = issubclass(type(obj), namespaces.Namespace)
        if wanted is KINDS:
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
        children = KINDS[kind or "container"].children(obj)
        children = ((step, child) for step, child in children if type(child) not in _SCALARS and step[1:] not in left)
        return [(path + step, child) for step, child in children if self._rules.follows(obj, child)]

    def _left(self, kind: str | None, obj: Any) -> Collection[str]:
        handler = KINDS.get(kind or "")
        return self._rules.left(obj, handler.attributes(obj)) if isinstance(handler, object_kinds.Instance) else ()

    def find(self, obj: Any) -> Anchor | None:
        anchor = self._by_id.get(id(obj))
        return anchor if anchor is not None and anchor.get() is obj else None

    def contents(self, anchor: Anchor, dropped: Collection[tuple[str, str]] = ()) -> tuple[Contents, list[str]]:
        obj = anchor.get()
        contents = KINDS[anchor.kind].save(obj, anchor.origin)
        left = set(self._left(anchor.kind, obj))
        settings = self._rules.settings(anchor) if anchor.kind in ("container", "instance") else {}
        if anchor.kind == "instance":
            left.update(name for name, value in settings.items() if contents.get(name) is value)
        elif settings:
            contents["kept"] = [key for key, value in settings.items() if obj.get(key) is value]
        left.update(name for path, name in dropped if path == anchor.path)
        return {name: value for name, value in contents.items() if name not in left}, sorted(left)

    def value_at(self, path: str, name: str) -> Any:
        """What is saved at the place that an Unsaveable names."""
        return self.contents(self._by_path[path])[0][name]

    def anchors(self) -> list[Anchor]:
        return [anchor for anchor in self._by_path.values() if anchor.get() is not None]

    def pickler(
        self,
        file: IO[bytes],
        on_anchor: Callable[[Anchor], None] = lambda _: None,
        unrolled: unrolling.Unrolling | None = None,
        met: dict[int, Any] | None = None,
    ) -> pickles.Pickler:
        """A pickler that writes an anchor as a reference, and calls `on_anchor` the first time.

        It adds each object that it meets to `met`.
        """

        def refer(obj: Any) -> tuple[Any, ...] | None:
            if met is not None:
                met[id(obj)] = obj
            if (anchor := self.find(obj)) is not None:
                recipe = self.recipe_of(anchor)
            elif self.outside and (name := self.outside.name_of(obj, self)) is not None:
                return "outside", name
            elif unrolled and (kind := unrolled.kind_of(obj)):
                anchor, recipe = Anchor("", kind, lambda: obj, None), unrolling.recipe_of(obj, kind)
            else:
                return None
            on_anchor(anchor)
            return "anchor", anchor.kind, anchor.path, recipe

        structs = [(anchor.handler, anchor.get()) for anchor in self._by_path.values() if anchor.kind in registry.KINDS]
        return pickles.Pickler(file, refer, self._classes, structs)

    def recipe_of(self, anchor: Anchor) -> Any:
        return _ROOT if anchor.path in self._roots else anchor.handler.recipe(anchor.get())

    def unpickler(self, file: IO[bytes]) -> pickles.Unpickler:
        return pickles.Unpickler(file, self.resolve, self._classes, self.outside and self.outside.object_of)

    def save(
        self, file: IO[bytes], extras: Any = None, dropped: Collection[tuple[str, str]] = (), as_made: bool = False
    ) -> Writing:
        """Writes the graph. Raises Unsaveable, whose `place` may go into `dropped` to leave that attribute out.

        `as_made` is for objects that may be made otherwise in another process.
        """
        self._explore_further()
        try:
            return self._write(file, extras, dropped, as_made, None)
        except RecursionError:
            file.seek(0)
            file.truncate()
            return self._write(file, extras, dropped, as_made, unrolling.Unrolling())

    def _write(
        self,
        file: IO[bytes],
        extras: Any,
        dropped: Collection[tuple[str, str]],
        as_made: bool,
        unrolled: unrolling.Unrolling | None,
    ) -> Writing:
        queue: list[tuple[Anchor, tuple[str, str], str]] = []
        place, where = ("", ""), "the state of the env's simulator"
        met: dict[int, Any] = {}
        pickler = self.pickler(file, lambda anchor: queue.append((anchor, place, where)), unrolled, met)
        try:
            # Modules come first, since reading them imports what the other roots are part of.
            labels = sorted(self._roots, key=lambda label: not label.startswith(LATE_MODULE))
            pickler.dump(([self._roots[label] for label in labels], extras))
            queue.sort(key=lambda entry: entry[0].path.startswith("late "))  # so that an error names the nearest cause
            met.clear()
            met.update((id(anchor.get()), anchor.get()) for anchor, *_ in queue)
            for anchor, place, where in queue:
                obj, where = anchor.get(), anchor.path or where
                contents, left = self.contents(anchor, dropped) if anchor.path else (anchor.handler.save(obj, None), [])
                contents |= anchor.handler.as_made(anchor.origin) if as_made else {}
                tuples = unrolled.set_apart(_items_in(anchor.kind, contents)) if unrolled else []
                pickler.dump((obj, anchor.kind, anchor.path, left, len(contents), tuples))
                for name, value in contents.items():
                    if anchor.path and (anchor.handler.by_attribute or anchor.kind == "self-saving"):
                        place, where = (anchor.path, name), f"{anchor.path}.{name}"
                    elif anchor.kind == "cell" or (anchor.kind == "container" and not place[0]):
                        place = anchor.path, name
                    pickler.dump((name, value))
            pickler.dump(None)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            if _is_too_deep(error) and not unrolled:
                raise RecursionError from None
            raise Unsaveable(f"{where} cannot be saved: {error}", place) from None
        return Writing(met, pickler.dump)

    def resolve(self, kind: str, path: str, recipe: Any) -> Any:
        if path.startswith(LATE_MODULE) and recipe == _ROOT and path not in self._by_path:
            with contextlib.suppress(ImportError):  # the program no longer has it
                importlib.import_module(path.removeprefix(LATE_MODULE))
                self._explore_further()
        anchor = self._by_path.get(path)
        obj = anchor.get() if anchor is not None and anchor.kind == kind else None
        if obj is not None and (recipe == _ROOT or KINDS[kind].recipe(obj) == recipe):
            return obj
        if recipe == _ROOT:
            return _Gone(path)
        try:
            return KINDS[kind].blank(recipe)
        except LookupError:
            is_in_a_root = any(path.startswith(tuple(label + sign for sign in ".[<")) for label in self._roots)
            if is_in_a_root or not (path.startswith("late ") or self._rules.may_lose_roots):
                raise _Gone(path).error from None
            return _Gone(path)

    def _reload_newer_modules(self, saved: Collection[str]) -> None:
        """Takes back to its start each module of the env's that was not yet imported when the graph was saved."""
        for label in self._roots.keys() - saved:
            name = label.removeprefix(LATE_MODULE)
            is_the_envs = package_of(name) in self._packages or not object_kinds.is_a_library(name)
            if name != label and name in sys.modules and name not in self._first_modules and is_the_envs:
                importlib.reload(sys.modules[name])

    def read(self, file: IO[bytes]) -> Reading:
        self._explore_further()
        unpickler = self.unpickler(file)
        _, extras = unpickler.load()
        records = collections.deque[Any]()
        while (head := unpickler.load()) is not None:
            contents = dict(unpickler.load() for _ in range(head[4]))
            if type(head[0]) is _Gone:
                continue
            gone = [name for name, value in contents.items() if type(value) is _Gone]
            if gone and head[2] in self._roots and head[1] == "instance" and not self._rules.can_do_without(head[0]):
                raise contents[gone[0]].error
            records.appendleft((*head[:3], [*head[3], *gone], contents))

        def restore(kinds: Collection[str] = KINDS) -> None:
            if "names" in kinds:
                self._reload_newer_modules({record[2] for record in records})
            # An object's parts are loaded before it, since its hash or its own method may need them.
            for obj, kind, path, left, contents in sorted(records, key=lambda one: KINDS[one[1]].order):
                if isinstance(handler := KINDS[kind], object_kinds.Instance) and path:
                    own, left = handler.attributes(obj), {*left, *self._left(kind, obj)}
                    contents = contents | {name: own[name] for name in left if name in own}
                if kind in kinds and (isinstance(handler, object_kinds.Instance) or not left):
                    handler.load(obj, contents, getattr(self._by_path.get(path), "origin", None))

        return Reading(extras, unpickler.met, restore, unpickler.load)


def _items_in(kind: str, contents: Contents) -> Iterable[Any]:
    if kind != "container":
        return contents.values()
    items = contents[""]
    return (*items, *items.values()) if isinstance(items, dict) else items

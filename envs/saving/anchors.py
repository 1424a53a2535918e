"""An anchor of envring._envs.saving.graphs, and what the owner of a graph decides about its anchors."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any, Protocol

from envring._envs.saving import namespaces, object_kinds
from envring._envs.saving.kind import Kind

KINDS: dict[str, Kind] = {**object_kinds.KINDS, "names": namespaces.Names()}


@dataclasses.dataclass(slots=True)
class Anchor:
    path: str
    kind: str
    get: Callable[[], Any]  # returns the object, or None once it is gone
    origin: Any

    @property
    def handler(self) -> Kind:
        return KINDS[self.kind]


class Rules:
    """What a graph leaves out."""

    may_lose_roots = False  # whether the program that restores it may lack some, as it may lack a callback

    def left(self, obj: Any, attributes: dict[str, Any]) -> Collection[str]:
        """The attributes of `obj` that are neither saved nor restored."""
        return ()

    def settings(self, anchor: Anchor) -> dict[str, Any]:
        """The attributes or keys that are left out too, while they have these values."""
        return {}

    def can_do_without(self, obj: Any) -> bool:
        """Whether `obj` keeps its own attribute where the saved one is an anchor that this program no longer has."""
        return False

    def follows(self, obj: Any, child: Any) -> bool:
        """Whether to look for anchors in `child`."""
        return True


class Outside(Protocol):
    """Objects that another graph saves, such as what a callback shares with an env in its process."""

    def name_of(self, obj: Any, asker: Any) -> Any:
        """None if it is not one of them. `asker` is the graph that has met it."""

    def object_of(self, name: Any) -> Any: ...

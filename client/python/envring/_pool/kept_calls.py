"""The calls that the trainer repeats for a new worker, since the pool's record of changes does not have them."""

from collections.abc import Iterable, Sequence
from typing import Any

_REBUILD = "rebuild"


class KeptCalls:
    """A record cannot hold a call that sets an attribute to a pipe, a shared tensor or the like.

    A pool that expects to replace no worker has no record. For it, this keeps the rebuilds, and knows which envs have
    changed in other ways.
    """

    def __init__(self, has_a_record: bool) -> None:
        self._has_a_record = has_a_record
        self._calls: dict[int, dict[Any, tuple[Any, ...]]] = {}
        self._changed: set[int] = set()

    def is_whole(self) -> bool:
        """Whether a new worker would get all that the trainer has changed."""
        return not self._changed

    def on_changed(self, envs: Iterable[int]) -> None:
        if not self._has_a_record:
            self._changed.update(envs)

    def on_set(self, envs: Sequence[int], requests: Sequence[Any], have_descriptors: bool) -> None:
        for env, request in zip(envs, requests, strict=True) if self._has_a_record else ():
            self._calls.get(env, {}).pop((type(request), request.name), None)
            if have_descriptors:
                self._calls.setdefault(env, {})[type(request), request.name] = request.encoded()

    def on_closed(self, envs: Iterable[int]) -> None:
        """The changes to these envs have ended with them."""
        for env in envs:
            self._changed.discard(env)
            self._calls[env] = {key: call for key, call in self._calls.get(env, {}).items() if key == _REBUILD}

    def on_rebuilt(self, env: int, repeat: tuple[Any, ...]) -> None:
        self._calls[env] = {} if self._has_a_record else {_REBUILD: repeat}

    def __call__(self, env: int) -> list[tuple[Any, ...]]:
        return list(self._calls.get(env, {}).values())

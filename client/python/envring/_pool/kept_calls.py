"""The calls that the trainer repeats for a new worker, since the pool's record of changes does not have them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_REBUILD = "rebuild"


class KeptCalls:
    """A record cannot hold a call that sets an attribute to a pipe, a shared tensor or the like.

    A pool that expects to replace no worker has no record. For it, this keeps the rebuilds and the plainest settings,
    and notes what else has changed an env.
    """

    def __init__(self, has_a_record: bool) -> None:
        self.has_a_record = has_a_record
        self.unkept: dict[int, str] = {}  # the name of such a change, by env
        self._calls: dict[int, dict[Any, tuple[Any, ...]]] = {}

    def on_changed(self, envs: Iterable[int], name: str) -> None:
        if not self.has_a_record:
            self.unkept.update(dict.fromkeys(envs, name))

    def on_set(self, envs: Sequence[int], requests: Sequence[Any], have_descriptors: bool) -> None:
        for env, request in zip(envs, requests, strict=True):
            self._calls.get(env, {}).pop(key := (type(request), request.name), None)
            if (
                have_descriptors
                if self.has_a_record
                else isinstance(request.value, int | float | str | np.generic | None)
            ):
                self._calls.setdefault(env, {})[key] = request.encoded()
            else:
                self.on_changed([env], f"the setting of `{request.name}`")

    def on_rebuilt(self, env: int, repeat: tuple[Any, ...]) -> None:
        self._calls[env] = {} if self.has_a_record else {_REBUILD: repeat}
        self.unkept.pop(env, None)

    def __call__(self, env: int) -> list[tuple[Any, ...]]:
        return list(self._calls.get(env, {}).values())

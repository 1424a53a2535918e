"""The actor that holds one node's pool. Its envs are numbered from zero."""

import contextlib
from typing import Any

import gymnasium as gym

from envring import _pickling
from envring._options import Options
from envring._pool import Pool
from envring._results import Hooks
from envring._source import Source

# Under first-ready stepping: how long a node waits for all of its envs, to save messages, and then
# for any. The trainer's next actions for that node queue behind these waits.
_WAIT_FOR_ALL, _WAIT_FOR_ANY = 0.002, 0.005


class Node:
    def __init__(self) -> None:
        self._warnings: list[str] = []

    def run(self, method: str, arguments: bytes) -> bytes:
        """The only method that Ray calls. Our own pickles are quicker, and give arrays that are writable."""
        result = getattr(self, method)(*_pickling.loads(arguments))
        warnings, self._warnings[:] = self._warnings[:], []
        return _pickling.dumps((result, warnings))

    def open(self, source: Source, options: Options, hooks: type[Hooks], specs: list[bytes]) -> tuple[Any, ...]:
        for pickled in specs:
            with contextlib.suppress(Exception):
                spec = _pickling.loads(pickled)
                gym.registry.setdefault(spec.id, spec)
        # Never a fork of this process, which has Ray's threads.
        pool = self._pool = Pool(source, options, "forkserver", hooks)
        pool._hooks.warn = self._warnings.append  # type: ignore[assignment]
        return pool.backend, pool.observation_space, pool.action_space

    def on_pool(self, method: str, *arguments: Any) -> Any:
        return getattr(self._pool, method)(*arguments)

    def on_handle(self, method: str, *arguments: Any) -> Any:
        return getattr(self._pool.handle, method)(*arguments)

    def reset(self, envs: list[int], requests: list[Any], for_sb3: bool) -> Any:
        self._pool.send_resets(envs, requests)
        return self._pool.handle.sb3_reset() if for_sb3 else self._pool.handle.gymnasium_reset(None, False)

    def step(self, actions: Any, for_sb3: bool) -> Any:
        self._pool.send_actions(actions, None, iter)
        return self._pool.handle.sb3_step() if for_sb3 else self._pool.handle.gymnasium_step(None, False)

    def exchange(self, actions: Any, envs: list[int]) -> Any:
        """Starts steps, and returns (results, envs) of those that are ready soon, or None."""
        handle = self._pool.handle
        if envs:
            self._pool.send_actions(actions, envs, iter)
        if not handle.pending():
            return None
        return handle.receive(handle.pending(), _WAIT_FOR_ALL) or handle.receive(1, _WAIT_FOR_ANY)

    def inherit(self, rows: list[bytes], ended: list[bool], reason: str) -> None:
        """Takes over from a lost node. The next step of each env truncates the episode that was lost."""
        self.reset(list(self._pool.all), [(None, None)] * len(rows), False)
        self._pool.handle.inherit(rows, ended, reason)

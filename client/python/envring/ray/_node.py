"""The actor that holds one node's pool. Its envs are numbered from zero."""

import contextlib
import dataclasses
from typing import Any

import gymnasium as gym

from envring import _errors, _pickling
from envring._pool import Pool

# Under first-ready stepping: how long a node waits for all of its envs, to save messages, and then
# for any. The trainer's next actions for that node queue behind these waits.
_WAIT_FOR_ALL, _WAIT_FOR_ANY = 0.002, 0.005


class Node:
    def __init__(self) -> None:
        self._warnings: list[str] = []
        self._courier = _pickling.Courier(same_machine=False)

    def run(self, method: str, arguments: bytes) -> bytes:
        """The only method that Ray calls. Our own pickles are quicker, and give arrays that are writable.

        An exception travels in the answer, so whatever Ray itself raises means that the pool is lost.
        """
        try:
            result = getattr(self, method)(*_pickling.loads(arguments))
            return self._answer(result, None)
        except Exception as error:
            return self._answer(None, _errors.pack(error, "its pool", self._courier))

    def _answer(self, result: Any, error: tuple[str, bytes] | None) -> bytes:
        answer = self._courier.dumps((result, error, self._warnings))
        self._warnings.clear()
        return answer

    def open(self, opening: bytes) -> tuple[Any, ...]:
        """`opening` is pickled once, so that a successor gets the envs as they were at the start."""
        source, options, start, hooks, specs, classes = _pickling.loads(opening)
        self._courier.classes.update(classes)
        for pickled in specs:
            with contextlib.suppress(Exception):
                spec = _pickling.loads(pickled)
                gym.registry.setdefault(spec.id, spec)
        # Never a fork of this process, which has Ray's threads.
        pool = self._pool = Pool(
            source, options, dataclasses.replace(start, method="forkserver", rehearses=False, imports_main=False), hooks
        )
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

"""The actor that holds one node's pool. Its envs are numbered from zero."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

import gymnasium as gym

from envring._envs import calls
from envring._envs.saving.format import Content
from envring._pool.local import LocalPool
from envring._shared import errors, pickling

# Under first-ready stepping: how long a node waits for all of its envs, to save messages, and then
# for any. The trainer's next actions for that node queue behind these waits.
_WAIT_FOR_ALL, _WAIT_FOR_ANY = 0.002, 0.005


class Resets(list[calls.Reset]):
    pass


class Failed(NamedTuple):
    """The envs whose first-ready steps have ended in an error."""

    envs: list[int]
    error: tuple[str, bytes]


class Node:
    def __init__(self) -> None:
        self._pool: LocalPool
        self._before: Content | None = None
        self._warnings: list[str] = []
        # The envs' records of changes, as the trainer has them and as it has yet to get them.
        self._changes: dict[int, bytes] = {}
        self._new_changes: dict[int, bytes] = {}
        self._may_be_replaced = False
        self._courier = pickling.Courier(same_machine=False)

    def run(self, method: str, arguments: bytes) -> bytes:
        """The only method that Ray calls. Our own pickles are quicker, and give arrays that are writable.

        An exception travels in the answer, so whatever Ray itself raises means that the pool is lost.
        """
        try:
            result = getattr(self, method)(*pickling.loads(arguments))
            return self._answer(result, None)
        except Exception as error:
            return self._answer(None, errors.pack(error, "its pool", self._courier))

    def _answer(self, result: Any, error: tuple[str, bytes] | None) -> bytes:
        has_ended = hasattr(self, "_pool") and not self._pool.handle.is_open()
        answer = self._courier.dumps((result, error, has_ended, self._warnings, self._new_changes))
        self._warnings.clear()
        self._new_changes.clear()
        return answer

    def open(self, opening: bytes) -> tuple[Any, ...]:
        """Makes the node's pool. `opening` is pickled once, so that a successor gets the envs as they first were."""
        source, options, start, specs, classes = pickling.loads(opening)
        self._may_be_replaced = options.restarts
        self._courier.classes.update(classes)
        for pickled in specs:
            with contextlib.suppress(Exception):
                spec = pickling.loads(pickled)
                gym.registry.setdefault(spec.id, spec)
        # Never a fork of this process, which has Ray's threads.
        start = dataclasses.replace(
            start, method="forkserver", trainer_builds=0, imports_main=False, same_machine=False
        )
        pool = self._pool = LocalPool(source, options, start, self._warnings.append)
        is_native = pool.handle.describe()["is_native"]
        return pool.backend, is_native, pool.shares_data, pool.observation_space, pool.action_space

    def on_pool(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self._pool, method)(*arguments)
        finally:
            if self._may_be_replaced and method in ("call", "load", "set_parameters"):
                self._note_changes()

    def _note_changes(self) -> None:
        handle = self._pool.handle
        for env in set(self._pool.all) - set(handle.stepping()) if handle.is_open() else ():
            if (record := handle.read_changes(env)) != self._changes.get(env, b""):
                self._changes[env] = self._new_changes[env] = record

    def take_changes(self, records: dict[int, bytes]) -> None:
        """Gives the envs the records of changes of those that were lost."""
        self._changes = records
        for env, record in records.items():
            self._pool.handle.write_changes(env, record)
        self._pool.handle.call(list(records), [calls.Replay().encoded()] * len(records), True)

    def set_episodic(self, is_episodic: bool) -> list[str | None]:
        return [self._pool.set_episodic(is_episodic)]

    def check_parameters(self, envs: list[int], values: list[dict[str, Any]]) -> None:
        self._pool.handle.check_parameters(envs, values)

    def prepare_to_load(self) -> None:
        self._before = self._pool.handle.save(True)

    def finish_loading(self, keeps: bool) -> None:
        """Undoes the load unless `keeps`, since a snapshot that one node refuses must change no other."""
        before, self._before = self._before, None
        if before is not None and not keeps:
            self.on_pool("load", before)

    def reset(self, envs: list[int], requests: list[calls.Reset]) -> Any:
        self._pool.send_resets(envs, requests)
        return self._pool.receive_all(None)

    def step(self, actions: Any, autoreset: int) -> Any:
        self._pool.autoreset = autoreset
        self._pool.send_actions(actions, None, iter)
        return self._pool.receive_all(None)

    def exchange(self, orders: Any, envs: list[int], autoreset: int) -> Any:
        """Starts steps with these actions, or resets if they are Resets. Returns what is ready soon, or None."""
        pool, handle = self._pool, self._pool.handle
        pool.autoreset = autoreset
        if type(orders) is Resets:
            pool.start_resets(envs, orders)
        elif envs:
            pool.send_actions(orders, envs, iter)
        if not (stepping := handle.stepping()):
            return None
        try:
            return handle.receive(len(stepping), _WAIT_FOR_ALL) or handle.receive(1, _WAIT_FOR_ANY)
        except Exception as error:
            if not (failed := handle.is_open() and set(stepping).difference(handle.stepping())):
                raise
            return Failed(sorted(failed), errors.pack(error, "its pool", self._courier))

    def inherit(self, rows: list[bytes], ended: list[bool], reason: str) -> None:
        """Takes over from a lost node. The next step of each env truncates the episode that was lost."""
        self.reset(list(self._pool.all), [calls.Reset(None)] * len(rows))
        self._pool.handle.inherit(rows, ended, reason)

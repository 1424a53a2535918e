"""The trainer's end of one node's pool: its messages, and its replacement when the node is lost."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envring._client import Supervisor
from envring._core import Cause, Fault
from envring._envs.calls import Reset
from envring._pool.protocol import Results
from envring._shared import errors, pickling
from envring._shared.monitors import MonitorSettings
from envring._shared.spaces import Leaf
from envring.ray._node import Node, Resets

Message = tuple[Any, ...]  # the name of one of Node's methods, and its arguments

# A pool uses its node's cores in processes that Ray does not count, so the actor reserves no CPU.
_Actor: Any = ray.remote(num_cpus=0)(Node)
_courier = pickling.Courier(same_machine=False)
_FAULTS: dict[type, int] = {errors.WorkerDied: Fault.WorkerDied, errors.ServerGone: Fault.Stopped}


class _Lost(Exception):
    """A node's pool was lost, and the text says why.

    Ray has many errors for a lost actor or result, and an env that uses Ray may raise them too.
    """


class Share:
    """One node's part of the pool. To the cluster's supervisor, it is the worker number `index`."""

    def __init__(
        self, index: int, envs: range, node: str, opening: bytes, supervisor: Supervisor, relocate: Callable[[str], str]
    ) -> None:
        """`relocate` maps the node of a lost pool to the node for its successor."""
        self.envs, self.node = envs, node
        # The envs in a first-ready step, numbered as on the node, each with its request if that step is a reset.
        self.stepping: dict[int, Reset | None] = {}
        self.autoreset = 0  # the mode of those steps
        # What a successor must get too: the Monitors that the pool emulates, and each env's record of changes.
        self.monitors: Sequence[MonitorSettings | None] = ()
        self.is_episodic = False
        self._changes: dict[int, bytes] = {}
        self.calls: collections.deque[tuple[Any, Message]] = collections.deque()
        self._index, self._opening, self._supervisor, self._relocate = index, opening, supervisor, relocate
        self._last: dict[int, np.ndarray] = {}  # for each leaf that has rows, the last rows that the trainer saw
        self._ended = np.zeros(len(envs), bool)
        self._start(anywhere=False)
        self.post("open", opening)

    def _start(self, anywhere: bool) -> None:
        place = NodeAffinitySchedulingStrategy(self.node, soft=anywhere)
        self._actor = _Actor.options(scheduling_strategy=place).remote()

    def _send(self, message: Message) -> Any:
        return self._actor.run.remote(message[0], _courier.dumps(message[1:]))

    def post(self, *message: Any) -> None:
        self._recover()
        self.calls.append((self._send(message), message))

    def collect(self) -> Any:
        """Waits for the answer to the oldest message."""
        self._recover()
        answer = self._retrying(lambda: self._fetch(self.calls[0][0]))
        self.calls.popleft()
        return self._read(answer)

    def ask_aside(self, *message: Any) -> Any:
        """Sends a message that changes nothing, and returns its answer. Outstanding answers stay outstanding."""
        return self._read(self._retrying(lambda: self._fetch(self._send(message))))

    def _retrying(self, fetch: Callable[[], bytes]) -> bytes:
        while True:
            try:
                return fetch()
            except _Lost as lost:
                self._supervisor.on_setback(self._index, Cause.NodeLost, str(lost))
            self._recover()

    def _fetch(self, reference: Any) -> bytes:
        try:
            return ray.get(reference)
        except RayError as error:
            envs = f"envs {self.envs[0]}-{self.envs[-1]}" if len(self.envs) > 1 else f"env {self.envs[0]}"
            cause = (str(error).strip() or repr(error)).splitlines()[0]
            raise _Lost(f"the pool of {envs} on node {self.node[:8]} was lost: {cause}") from None

    def _read(self, answer: bytes, ends_cluster: bool = True) -> Any:
        result, failure, has_ended, warnings, changes = pickling.loads(answer)
        self._changes |= changes
        for text in warnings:
            errors.warn(f"node {self.node[:8]}, from env {self.envs.start}: {text}")
        if failure is None:
            return result
        error = self.unpack(failure)
        if has_ended and ends_cluster:
            self._supervisor.fail(_FAULTS.get(type(error), Fault.Other), f"{error}\n{self._where()}")
            self._supervisor.check()
        raise error

    def _where(self) -> str:
        return f"On node {self.node[:8]}, whose env 0 is env {self.envs.start} of the whole."

    def unpack(self, failure: tuple[str, bytes]) -> Exception:
        return errors.unpack(*failure, self._where())

    def note(self, leaves: list[Leaf], results: Results, ended: Any) -> None:
        """Keeps the last observations, with which the episodes end if the node is lost."""
        envs = slice(None) if results.envs is None else results.envs
        self._ended[envs] = ended
        for index, leaf in enumerate(leaves):
            if leaf.kind and index not in self._last:
                self._last[index] = np.zeros((len(self.envs), *leaf.shape), leaf.dtype)
            with contextlib.suppress(KeyError, ValueError, TypeError):  # a leaf with no rows, or one that does not fit
                self._last[index][envs] = results.leaves[index]

    def count_steps(self, results: Results) -> None:
        self._supervisor.on_steps(self._index, len(results.rewards), False)

    def ended_except(self, envs: list[int]) -> np.ndarray:
        return self._ended & ~np.isin(np.arange(len(self.envs)), envs)

    def _recover(self) -> None:
        """Replaces the node's pool if it is lost. Raises once the supervisor has given the cluster up."""
        self._supervisor.check()
        while self._supervisor.is_lost(self._index):
            reason = self._supervisor.why_lost(self._index)
            self._supervisor.on_replacing(self._index)
            try:
                self._replace(reason)
            except Exception as error:
                cause = Cause.NodeLost if isinstance(error, _Lost) else Cause.BuildFailed
                self._supervisor.on_setback(self._index, cause, str(error))
            except BaseException:
                self._supervisor.on_setback(self._index, Cause.Interrupted, reason)
                raise
            self._supervisor.check()

    def _replace(self, reason: str) -> None:
        def ask(*message: Any) -> Any:
            return self._read(self._fetch(self._send(message)), ends_cluster=False)

        ray.kill(self._actor)
        self.node = self._relocate(self.node)
        self._start(anywhere=True)
        self._supervisor.on_replaced(self._index)
        owed = [message for _, message in self.calls if message[0] != "exchange"]
        if not any(message[0] == "open" for message in owed):
            any_action = ask("open", self._opening)[-1].sample()  # the step of a lost episode ignores its action
            ask("on_pool", "set_monitors", self.monitors)
            ask("take_changes", self._changes)
            if self._last:
                rows = [b"".join(leaf[env].tobytes() for leaf in self._last.values()) for env in range(len(self.envs))]
                ask("inherit", rows, self._ended.tolist(), reason)
            if self.is_episodic:
                ask("set_episodic", True)
            steps = sorted(env for env, reset in self.stepping.items() if reset is None)
            if resets := {env: reset for env, reset in self.stepping.items() if reset is not None}:
                owed.append(("exchange", Resets(resets.values()), list(resets), self.autoreset))
            if steps or len(owed) < len(self.calls):
                owed.append(("exchange", [any_action] * len(steps), steps, self.autoreset))
            errors.warn(f"restarted a pool on node {self.node[:8]}: {reason}")
        self.calls = collections.deque((self._send(message), message) for message in owed)
        self._supervisor.on_restored(self._index)

    def begin_close(self, step_limit: float | None, limit: float | None) -> Any:
        return self._send(("on_pool", "close", step_limit, limit))

    def kill(self) -> None:
        self.calls.clear()
        ray.kill(self._actor)

"""The trainer's end of one node's pool: its messages, and its replacement when the node is lost."""

import collections
import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from envring import _errors, _pickling
from envring._spaces import Leaf
from envring.ray._node import Node

_MAX_LOSSES_IN_A_ROW = 10
# A pool uses its node's cores in processes that Ray does not count, so it reserves none.
_Actor: Any = ray.remote(num_cpus=0)(Node)
_courier = _pickling.Courier(same_machine=False)


class _Lost(Exception):
    """Holds Ray's error. Ray has many for a lost actor or result, and an env that uses Ray may raise them too."""


class Share:
    def __init__(self, envs: range, node: str, opening: bytes, relocate: Callable[[str], str] | None) -> None:
        """`relocate` gives the node for a new pool from that of a lost one. Without it a loss is an error."""
        self.envs, self.node = envs, node
        self.stepping: set[int] = set()  # first-ready, and numbered as on the node
        self.replays: dict[Any, tuple[Any, ...]] = {}  # messages that a new pool must get too
        self.calls: collections.deque[tuple[Any, tuple[Any, ...]]] = collections.deque()
        self._opening, self._relocate = opening, relocate
        self._last: list[np.ndarray] = []  # for each leaf, the observations that the trainer has seen
        self._ended = np.zeros(len(envs), bool)
        self._losses = 0
        self._death: str | None = None
        self._start(anywhere=False)

    def _start(self, anywhere: bool) -> None:
        place = NodeAffinitySchedulingStrategy(self.node, soft=anywhere)
        self._actor = _Actor.options(scheduling_strategy=place).remote()
        self.post("open", self._opening)

    def post(self, method: str, *arguments: Any) -> None:
        if self._death is not None:
            raise _errors.WorkerDied(self._death)
        self.calls.append((self._actor.run.remote(method, _courier.dumps(arguments)), (method, *arguments)))

    def collect(self) -> Any:
        """Waits for the answer to the oldest message."""
        while True:
            try:
                result = self._answer()
            except _Lost as lost:
                self._replace(lost.args[0])
            else:
                self._losses = 0
                return result

    def _answer(self) -> Any:
        try:
            answer = ray.get(self.calls[0][0])
        except RayError as error:
            raise _Lost(error) from None
        self.calls.popleft()
        result, failure, warnings = _pickling.loads(answer)
        for text in warnings:
            _errors.warn(f"node {self.node[:8]}, from env {self.envs.start}: {text}")
        if failure is not None:
            raise _errors.unpack(
                failure[0], failure[1], f"On node {self.node[:8]}, whose env 0 is env {self.envs.start} of the whole."
            )
        return result

    def note(self, leaves: list[Leaf], envs: Any, observations: Any, ended: Any) -> None:
        """Keeps what a lost episode must end with."""
        if self._relocate is None:
            return
        self._last = self._last or [np.zeros((len(self.envs), *leaf.shape), leaf.dtype) for leaf in leaves]
        self._ended[envs] = ended
        for leaf, rows in zip(leaves, self._last, strict=True):
            with contextlib.suppress(LookupError):  # SB3's face leaves a deep space in pieces
                rows[envs] = functools.reduce(operator.getitem, leaf.path, observations)

    def ended_except(self, envs: list[int]) -> np.ndarray:
        return self._ended & ~np.isin(np.arange(len(self.envs)), envs)

    def _replace(self, error: RayError) -> None:
        envs = f"envs {self.envs[0]}-{self.envs[-1]}" if len(self.envs) > 1 else f"env {self.envs[0]}"
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        reason = f"the pool of {envs} on node {self.node[:8]} was lost: {cause}"
        owed = [message for _, message in self.calls if message[0] != "exchange"]
        opening = any(message[0] == "open" for message in owed)
        self.calls.clear()
        while self._relocate is not None and self._losses < _MAX_LOSSES_IN_A_ROW:
            self._losses += 1
            if opening:
                return self._move(self._relocate(self.node))
            with contextlib.suppress(_Lost):
                self._rebuild(self._relocate(self.node), reason)
                for message in owed:
                    self.post(*message)
                if self.stepping or not owed:
                    self.post("exchange", [self._any_action] * len(self.stepping), sorted(self.stepping))
                return _errors.warn(f"restarted a pool on node {self.node[:8]}: {reason}")
        advice = "It is in a crash loop." if self._losses else 'To carry on after a loss, set on_failure="restart".'
        self._death = f"{reason}\n{advice}"
        raise _errors.WorkerDied(self._death) from error

    def _move(self, node: str) -> None:
        self.kill()
        self.node = node
        self._start(anywhere=True)

    def _rebuild(self, node: str, reason: str) -> None:
        self._move(node)
        self._any_action = self._answer()[2].sample()  # the step of a lost episode ignores its action
        for message in self.replays.values():
            self.post(*message)
        if self._last:
            rows = [b"".join(leaf[env].tobytes() for leaf in self._last) for env in range(len(self.envs))]
            self.post("inherit", rows, self._ended.tolist(), reason)
        while self.calls:
            self._answer()

    def begin_close(self, grace: float | None) -> Any:
        return self._actor.run.remote("on_pool", _courier.dumps(("close", grace)))

    def kill(self) -> None:
        self.calls.clear()
        ray.kill(self._actor)

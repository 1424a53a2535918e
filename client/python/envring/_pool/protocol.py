"""What a face may ask of a pool. The local pool and Ray's implement it, and tests/conformance.py checks them."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from envring._envs.calls import Request, Reset
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content
from envring._envs.stack.explaining import Stack
from envring._pool.processes import WorkerProcess
from envring._pool.turns import Turns
from envring._shared.monitors import MonitorSettings
from envring._video.clips import Painter

# Takes a batch of actions apart, into each env's.
Split = Callable[[Any], Iterable[Any]]


class Results(NamedTuple):
    """What some envs gave for a step or a reset, in no library's form. Arrays have a row for each.

    The dicts are by row, most rows are in none, and nobody may change them. An info may be bytes, which
    envring._client.Layout reads. After a reset, only `leaves` and `infos` mean anything.
    client/bindings/results.h has the fields' places.
    """

    envs: np.ndarray | None  # the env of each row, or None for all envs in order
    leaves: tuple[Any, ...]  # for each leaf of the observation space, an array, or a list if a value did not fit
    rewards: np.ndarray  # as float64
    reward_dtype: np.dtype  # the dtype that np.stack() would give the envs' own rewards, ignoring `outcomes`
    terminated: np.ndarray
    truncated: np.ndarray
    infos: dict[int, Any]  # in the order of the rows
    resets: dict[int, tuple[Any, Any]]  # for an env that was reset in its step: (final observation, the reset's info)
    outcomes: dict[int, tuple[Any, Any, Any]]  # (reward, terminated, truncated), if any has an unusual type
    reward_dtypes: dict[int, np.dtype]  # each row's own, if they differ and `envs` is not None
    columns: dict[str, np.ndarray] | None = None  # in place of `infos`, as Gymnasium batches them


class Pool(abc.ABC):
    """The interface of a pool. The caller holds `turns.lock`, except for try_step() and close().

    A method that is refused has moved no env. Once the pool has ended, every method raises the same error. The
    exceptions are processes(), close(), and stats() while the server still has the pool.
    """

    num_envs: int
    backend: str  # "native" if every layer steps in C++, and else "python"
    observation_space: gym.Space  # both spaces are those of env 0
    action_space: gym.Space
    turns: Turns
    restarts: bool  # whether on_failure is "restart"
    autoreset: int  # it may be changed, for the steps that are sent from then on
    shares_data = False  # whether envs in one process share something that they may change
    monitors: Sequence[MonitorSettings | None] = ()  # the pool does what these envs' Monitors would

    @property
    def all(self) -> range:
        return range(self.num_envs)

    @property
    def painter(self) -> Painter | None:
        """What has the envs draw straight into a recorder's memory, or None if they cannot."""
        return None

    @abc.abstractmethod
    def check(self) -> None:
        """Raises if the pool can no longer be used."""

    @abc.abstractmethod
    def send_resets(self, envs: Sequence[int], requests: list[Reset]) -> None:
        """Drops what is pending first."""

    @abc.abstractmethod
    def start_resets(self, envs: list[int], requests: list[Reset]) -> None:
        """Starts resets of idle envs. Each counts as a step sent to a named env, with no reward and no end."""

    @abc.abstractmethod
    def set_episodic(self, is_episodic: bool) -> str | None:
        """While it is set, a lost worker is replaced wherever its successor would be the same, restarts or not.

        A reset or a call that was lost with its worker then raises envring.Error, and is not repeated. Returns the
        change that a successor would lack, if any. Once it is unset, the envs need a reset.
        """

    @abc.abstractmethod
    def send_actions(self, actions: Any, envs: list[int] | None, split: Split) -> None:
        """Starts a step of idle `envs`, or with None drops what is pending and steps all."""

    @abc.abstractmethod
    def receive_all(self, timeout: float | None, views: bool = False) -> Results | None:
        """All envs' rows after a reset, or a step of all. None if `timeout` passes first.

        With `views`, the observations may be memory that the next step overwrites.
        """

    def try_step(self, actions: Any, views: bool, by_key: bool) -> Results | None:
        """A short cut for send_actions() to all and receive_all(), which takes the lock itself.

        It may do nothing and return None, and must if anything is pending. `by_key` allows `columns`.
        """
        return None

    @abc.abstractmethod
    def receive(self, min_envs: int, timeout: float | None = None) -> Results:
        """Waits for that many of the steps that were sent to named envs, and gives all that are ready.

        After `timeout` seconds, one is enough. An env's error takes only that env out of stepping().
        """

    @abc.abstractmethod
    def pending(self) -> int:
        """How many envs have a result that has not been received."""

    @abc.abstractmethod
    def stepping(self) -> list[int]:
        """The envs whose steps have been sent and not received."""

    @abc.abstractmethod
    def drain(self) -> None:
        """Waits for the pending results, and drops them."""

    @abc.abstractmethod
    def call(self, requests: Sequence[Request], envs: Sequence[int]) -> list[Any]:
        """Sends each idle env its request. An env may be named more than once."""

    def call_all(self, request: Request) -> list[Any]:
        return self.call([request] * self.num_envs, self.all)

    def start_call(self, request: Request) -> Callable[[float | None], list[Any] | None]:
        """Drops what is pending, and starts call_all().

        The function that it returns waits for the answers, as receive_all() does.
        """
        self.drain()
        answers = self.call_all(request)
        return lambda _timeout: answers

    @abc.abstractmethod
    def stacks(self) -> list[Stack]:
        """Where each layer of each env runs now. The envs must be idle."""

    @abc.abstractmethod
    def whereabouts(self) -> tuple[str, list[str]]:
        """Where the envs are, as in "in 2 Python workers", and advice on that."""

    @abc.abstractmethod
    def has_state(self) -> bool:
        """Whether every env has been reset."""

    @abc.abstractmethod
    def save(self) -> Content:
        """The content of a snapshot, as proto/snapshot.h has it."""

    @abc.abstractmethod
    def load(self, content: Content) -> Results:
        """It may empty `content`."""

    @abc.abstractmethod
    def read_logs(self) -> list[list[Log]]:
        """The logs of each env's Monitors."""

    @abc.abstractmethod
    def write_logs(self, logs: list[list[Log]]) -> None: ...

    @abc.abstractmethod
    def get_parameters(self, envs: Sequence[int]) -> list[dict[str, Any]]: ...

    @abc.abstractmethod
    def set_parameters(self, envs: Sequence[int], values: list[dict[str, Any]]) -> None: ...

    @abc.abstractmethod
    def set_monitors(self, settings: Sequence[MonitorSettings | None]) -> None: ...

    @abc.abstractmethod
    def stats(self) -> dict[str, Any]:
        """The pool's statistics. Pending steps stay pending."""

    @abc.abstractmethod
    def processes(self) -> list[WorkerProcess]:
        """The process of each env, if they are on this machine. Envs that share a worker have the same one."""

    @abc.abstractmethod
    def close(self, step_limit: float | None = None, limit: float | None = None) -> None:
        """Closes the pool. It may be called again, and from any thread.

        Pending steps get `step_limit` seconds, and the envs then get `limit` to close. By default both are waited for.
        """

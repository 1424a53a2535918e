"""The methods that envring adds to each library's class."""

import contextlib
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

from envring._envs.calls import ToSaver
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content, Fields
from envring._envs.stack import explaining
from envring._face.attributes import Computed
from envring._face.batching import Batcher
from envring._face.contention import Contention
from envring._face.parameters import Randomising
from envring._face.saving import Saving
from envring._pool.local import LocalPool
from envring._pool.options import Options
from envring._pool.processes import WorkerProcess
from envring._pool.protocol import Pool, Results
from envring._shared import errors
from envring._shared.source import Source
from envring._shared.start import Start

# step() bypasses these methods, unless a subclass or the object has its own.
_BYPASSED = ("step_async", "step_wait", "_add_info")


class Face(Saving, Randomising):
    _open_pool: Callable[[Source, Options, Start], Pool] = LocalPool
    _batcher: Batcher
    _serial: ClassVar[str]  # how to ask for the class that keeps its envs in the trainer
    _our_methods: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if Face in cls.__bases__:
            cls._our_methods = {name: getattr(cls, name, None) for name in _BYPASSED}

    def _open(self, env_fns: Any, options: Options, start: Start) -> None:
        self._pool = type(self)._open_pool(Source.of(env_fns), options, start)
        self._turns = self._pool.turns
        self._contention = Contention()
        self._may_bypass = not any(map(self._has_own, _BYPASSED))

    def _has_own(self, method: str) -> bool:
        # Not through vars(), which would make every later attribute of this object slower.
        return getattr(getattr(self, method, None), "__func__", None) is not self._our_methods[method]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BYPASSED:
            self._may_bypass = False
        super().__setattr__(name, value)

    def _settle(self, method: str) -> None:
        """Raises if this thread has a call pending, and drops a step that was interrupted.

        The caller holds the lock.
        """
        raise NotImplementedError

    @Computed
    def envs(self) -> Any:
        raise AttributeError(
            f"this {type(self).__name__} has no `envs`, since its envs are in worker processes. "
            f"Use its get_attr() and set_attr(), or {self._serial}"
        )

    @Computed
    def remotes(self) -> Any:
        raise AttributeError(
            f"this {type(self).__name__} has no pipes to its workers, which share memory with the trainer. "
            "Use its own methods to call the envs, or the original class."
        )

    parent_pipes = remotes

    @Computed
    def backend(self) -> str:
        """The backend: "native" if every env and all its wrappers step in C++, and else "python"."""
        return self._pool.backend

    def explain(self) -> str:
        """A text that says whether each env and wrapper runs in C++ or Python, why, and what would make it faster."""
        with self._turns.lock:
            self._settle("explain")
            stacks = self._pool.stacks()
            self._pool.backend = explaining.backend_of(stacks)
            return explaining.explain(stacks, *self._pool.whereabouts())

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise TypeError(
            f"this {type(self).__name__} cannot be copied or pickled, since its envs are in worker processes. "
            f"Use snapshot() and restore(), or {self._serial}"
        )

    @property
    def processes(self) -> list[WorkerProcess]:
        with self._turns.lock:
            return self._pool.processes()

    def stats(self) -> dict[str, Any]:
        """Says where the time and the memory go. Times cover the last ten seconds, and are None with no step in those.

        - `steps`, `steps_per_second`, `window_seconds`: all steps so far, the recent rate, and the time that it covers.
        - `episodes`, `episode_return`, `episode_length`: how many have ended, and the means of about the last 100.
        - `env_seconds`, `learner_seconds`: the time from sending actions to having results, and the rest.
        - `env_work_seconds`, `core_wait_seconds`, `barrier_seconds`: the parts of `env_seconds`.
        - `env_cpu_seconds`: the processor time of all envs' steps.
        - `latency_seconds`: `p50`, `p90`, `p99` and `max` of a step's time, to within 13%.
        - `slowest_env`, `slowest_env_seconds`: that env, and its step's time with any wait for a core.
        - `workers`: for each, `pid`, `alive`, `envs`, `threads`, `busy_seconds`, `rss_bytes`,
          `growth_bytes_per_second`, `open_fds` and `restarts`. On Ray also `node`.
        - `name`, `env`, `num_envs`, `trainer_pid`, and `state`, which is building, idle, attached or closing.
        - `backend`, and `reason`, which says why a layer was in Python when the envs were built.

        It warns once if the trainer's other threads seem to take the workers' cores.
        """
        with self._turns.lock:
            stats = self._pool.stats()
        self._contention.check(stats)
        return stats

    def _has_state(self) -> bool:
        return self._pool.has_state()

    def snapshot(self) -> bytes:
        """The whole state of every env, as bytes for restore(). See docs/snapshots.md."""
        self._add_to(own := Content(id="", envs=[{} for _ in self._pool.all]))
        if any(own["envs"]) or not isinstance(self._pool, LocalPool):
            return super().snapshot()
        with self._turns.lock:  # with nothing to add, the state need never become Python's objects
            self._settle("snapshot")
            return self._pool.handle.snapshot()

    def _save(self) -> Content:
        with self._turns.lock:
            self._settle("snapshot")
            return self._pool.save()

    def _load(self, content: Content) -> Any:
        self._turns.moves += 1
        with self._turns.lock:
            self._settle("restore")
            return self._restored(self._pool.load(content))

    def _restored(self, results: Results) -> Any:
        return self._batcher.batch(results.leaves, None)

    def _ask_savers(self, requests: list[ToSaver]) -> list[Any]:
        with self._turns.lock, contextlib.suppress(errors.NeedsPython):
            self._settle("a checkpoint")
            return self._pool.call(requests, self._pool.all)
        return []

    def _read_logs(self) -> list[list[Log]]:
        with self._turns.lock:
            return self._pool.read_logs()

    def _write_logs(self, logs: list[list[Log]]) -> None:
        with self._turns.lock:
            self._pool.write_logs(logs)

    def _get_parameters(self, envs: list[int]) -> list[Fields]:
        with self._turns.lock:
            self._settle("get_parameters")
            return self._pool.get_parameters(envs)

    def _set_parameters(self, envs: list[int], values: list[Fields]) -> None:
        with self._turns.lock:
            self._settle("set_parameters")
            self._pool.set_parameters(envs, values)

    def _count_envs(self) -> int:
        return self._pool.num_envs

"""Runs a model's learn() from its newest checkpoint.

A run that resumes starts as any other: the envs are reset, and the callbacks are started. Then all state is replaced by
the checkpoint's, before the loop of learn() reads the model's env, buffers and noise.
"""

import contextlib
import dataclasses
import inspect
import io
import numbers
import os
import signal
import sys
import threading
import weakref
import zipfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, TypeVar

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from envring._pool.options import positive_integer
from envring._shared import errors
from envring.sb3._checkpoints import identity, logs
from envring.sb3._checkpoints.folder import Folder
from envring.sb3._checkpoints.state import State

Model = TypeVar("Model", bound=BaseAlgorithm)


@dataclasses.dataclass
class _Stage:
    """A model's call of learn() on one folder. A call that has raised is the same stage when it is made again."""

    number: int = 1
    made_as: identity.Identity | None = None


_stages: weakref.WeakKeyDictionary[BaseAlgorithm, dict[Path, _Stage]] = weakref.WeakKeyDictionary()


class Checkpoints:
    """Starts a run, or continues it exactly from the newest checkpoint in `folder`. See docs/resuming.md.

    A checkpoint is saved every `every` timesteps, and the newest `keep` are kept. Opening one can run any code.
    `unchecked` names the settings that may differ between the launches of one run, such as a worker's number,
    and the attributes of callbacks that may be left out if they cannot be saved.
    """

    def __init__(
        self, folder: str | os.PathLike[str], every: int = 100_000, keep: int = 2, *, unchecked: Collection[str] = ()
    ) -> None:
        self._every = positive_integer("every", every)
        self._folder = Folder(Path(folder).resolve(), positive_integer("keep", keep))
        self._unchecked = frozenset([unchecked] if isinstance(unchecked, str) else unchecked)
        if self._folder.path.is_dir():
            with self._folder.locked():  # fail now if the folder is in use
                pass

    def learn(self, model: Model, total_timesteps: int, **learn_kwargs: Any) -> Model:
        """Runs `model.learn()` with checkpoints. After SIGTERM or SIGUSR1, saves and raises SystemExit(75)."""
        if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm) or model.env is None:
            raise TypeError(f"learn() takes an on-policy or off-policy model of SB3's that has an env, got {model!r}")
        if not isinstance(total_timesteps, numbers.Real):
            raise TypeError(f"`total_timesteps` must be a number, got {total_timesteps!r}")
        given = learn_kwargs.get("callback")
        each = given if isinstance(given, list) else [] if given is None else [given]
        callbacks = [one if isinstance(one, BaseCallback) else ConvertCallback(one) for one in each]
        stages = _stages.setdefault(model, {})
        stage = stages.setdefault(self._folder.path, _Stage())
        with self._folder.locked(), _noting_signals() as signals:
            state = State(model, callbacks, self._unchecked)
            stage.made_as = stage.made_as or identity.of(model, state.envs.first_pools["0"])
            run = _Run(model, callbacks, state, self._folder.of_stage(stage.number), self._every, signals)
            had_own_logger = model._custom_logger
            try:
                keywords = {**learn_kwargs, **run.prepare(learn_kwargs, stage.made_as, self._unchecked)}
                model.learn(total_timesteps, **{**keywords, "callback": run})
            finally:
                model._custom_logger = had_own_logger
            run.end_if_signalled(is_over=True)
        stages[self._folder.path] = _Stage(stage.number + 1)
        return model


@contextlib.contextmanager
def _noting_signals() -> Iterator[list[tuple[int, Any]]]:
    """Gives a list that collects each SIGTERM and SIGUSR1, with that signal's earlier handler.

    Only the main thread can set handlers, so the list stays empty in any other.
    """
    wanted = (signal.SIGTERM, signal.SIGUSR1) if threading.current_thread() is threading.main_thread() else ()
    noted: list[tuple[int, Any]] = []
    earlier: dict[int, Any] = {number: signal.getsignal(number) for number in wanted}
    for number in wanted:
        signal.signal(number, lambda number, _: noted.append((number, earlier[number])))
    try:
        yield noted
    finally:
        for number in wanted:
            signal.signal(number, signal.SIG_DFL if earlier[number] is None else earlier[number])


class _Interval(int):
    """A `log_interval` for an on-policy learn(), which counts its rollouts from zero in a local variable."""

    earlier = 0

    def __rmod__(self, rollouts: int) -> int:
        return (rollouts + self.earlier) % int(self)


class _Run(CallbackList):
    def __init__(
        self,
        model: Any,
        callbacks: list[BaseCallback],
        state: State,
        folder: Folder,
        every: int,
        signals: list[tuple[int, Any]],
    ) -> None:
        super().__init__(callbacks)
        self.model, self._state, self._folder, self._every, self._signals = model, state, folder, every, signals
        self._resumed = folder.newest()
        self._load_again: Callable[[], None] | None = None
        self._rollouts, self._failure = 0, ""
        self._was_stopped = False  # by a callback, which leaves a rollout half done
        self._tried_at: int | None = None  # the timesteps of the last checkpoint that was due
        self._saved_at: int | None = None  # and of the last that is on the disk

    def prepare(
        self, learn_kwargs: dict[str, Any], made_as: identity.Identity, unchecked: Collection[str]
    ) -> dict[str, Any]:
        """Prepares to resume, and returns the keywords of learn() that must override `learn_kwargs`."""
        self._identity = made_as
        if self._resumed is None:
            return {}
        path, manifest = self._resumed
        identity.check(made_as, manifest["identity"], path, unchecked)
        self._rollouts = manifest["rollouts"]
        logs.use_earlier_run(self.model, manifest["logs"])
        for name, recorder in self._state.envs.recorders.items():  # or the reset would record over the first clip
            recorder.step_id = manifest["recorders"].get(name, 0)
        parameter = inspect.signature(self.model.learn).parameters.get("log_interval")
        interval = learn_kwargs.get("log_interval", parameter and parameter.default)
        if not isinstance(self.model, OnPolicyAlgorithm) or not isinstance(interval, int):
            return {}
        interval = _Interval(interval)
        interval.earlier = self._rollouts
        return {"log_interval": interval}

    def _is_finished(self) -> bool:
        return self.model.num_timesteps >= self.locals["total_timesteps"]

    def _on_training_start(self) -> None:
        super()._on_training_start()
        self._state.begin(self._folder.path, {"checkpoints": self})
        try:
            self._state.logs.register()
        except OSError as error:
            errors.warn(f"could not note the run's TensorBoard file in {self._folder.path}: {error}")
        if self._resumed is not None:
            self._load(*self._resumed)

    def _on_rollout_start(self) -> None:
        steps, is_signalled = self.model.num_timesteps, bool(self._signals)
        if self._load_again:
            self._load_again()
            self._load_again = None
        elif self._tried_at is None:
            self._save_the_first()
        elif is_signalled or steps // self._every > self._tried_at // self._every:
            self._save_or_warn()
        if self._rollouts == 1:  # an env may open a file or a connection in its first step
            with self._proving(), zipfile.ZipFile(io.BytesIO(), "w") as archive:
                self._state.refuse_late_files()
                self._state.save(archive, with_the_replay_buffer=False)
                self._state.try_reading(archive)
        if is_signalled or self._saved_at == steps:  # a signal that has come since waits for the next checkpoint
            self.end_if_signalled()
        self._rollouts += 1
        super()._on_rollout_start()

    def _on_training_end(self) -> None:
        if self._is_finished() and self._saved_at != self.model.num_timesteps and not self._was_stopped:
            self._save_or_warn(is_in_a_rollout=False)
        else:
            with contextlib.suppress(OSError):
                self._state.mend_logs()
        super()._on_training_end()

    def _on_step(self) -> bool:
        self._was_stopped = not super()._on_step()
        return not self._was_stopped

    def _load(self, path: Path, manifest: dict[str, Any]) -> None:
        steps = self.model.num_timesteps = self.model._num_timesteps_at_start = manifest["steps"]
        with zipfile.ZipFile(path) as archive:
            try:
                load_again = self._state.load(archive, self._is_finished())
            except ValueError as error:
                raise ValueError(f"{path} is of another run: {error}. Give each run a folder of its own.") from None
        self._load_again = load_again if manifest.get("is_in_a_rollout", True) else None
        self._tried_at = self._saved_at = steps

    def _save(self, is_in_a_rollout: bool = True) -> None:
        model = self.model
        self._tried_at = steps = int(model.num_timesteps)
        manifest = {
            "identity": self._identity,
            "steps": steps,
            "rollouts": self._rollouts,
            "is_in_a_rollout": is_in_a_rollout,
            "logs": logs.name_of_run(model),
            "recorders": {name: recorder.step_id for name, recorder in self._state.envs.recorders.items()},
        }
        with self._folder.adding(steps, manifest) as archive:
            self._state.save(archive)
        self._saved_at = steps

    @contextlib.contextmanager
    def _proving(self) -> Iterator[None]:
        """A failure ends the run, which has next to nothing to lose yet."""
        try:
            yield
        except Exception as error:
            cause = error if isinstance(error, errors.Error) else f"{type(error).__name__}: {error}"
            raise errors.Error(f"this run could not be resumed from {self._folder.path}: {cause}") from error

    def _save_the_first(self) -> None:
        path = self._folder.path_of(self.model.num_timesteps)
        with self._proving(), contextlib.ExitStack() as on_failure:
            on_failure.callback(path.unlink, missing_ok=True)
            self._save()
            with zipfile.ZipFile(path) as archive:
                self._state.try_reading(archive)
            on_failure.pop_all()

    def _save_or_warn(self, is_in_a_rollout: bool = True) -> None:
        try:
            self._save(is_in_a_rollout)
        except (OSError, errors.Error) as error:
            self._failure = f"could not write the checkpoint of step {self._tried_at:,} in {self._folder.path}: {error}"
            if not self._signals:
                errors.warn(f"training goes on, though envring {self._failure}")

    def end_if_signalled(self, is_over: bool = False) -> None:
        """Exits with the status that asks for a requeue, but only if all the work is on the disk.

        Otherwise a run that `is_over` returns, so that the script can save its model.
        """
        if not self._signals:
            return
        number, handler = self._signals[0]
        name, is_saved = signal.Signals(number).name, self._saved_at == self.model.num_timesteps
        if is_saved:
            print(
                f"envring: stopping for {name}. Run the same command to go on from {self._folder.path}", file=sys.stderr
            )
        if callable(handler):
            handler(number, None)
        if is_saved:
            raise SystemExit(os.EX_TEMPFAIL)
        if not is_over:
            raise errors.Error(
                f"stopping for {name}, and the work since step {self._saved_at} is lost: {self._failure}"
            )

"""Runs a model's learn() from its newest checkpoint.

A run that resumes starts as any other: the envs are reset, and the callbacks are started. Then, as the first rollout
starts, all state is replaced by that of the checkpoint, which was taken at the start of a rollout too.
"""

import contextlib
import inspect
import numbers
import os
import signal
import sys
import threading
import zipfile
from collections.abc import Iterator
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


class Checkpoints:
    """Starts a run, or continues it exactly from the newest checkpoint in `folder`. See docs/slurm.md.

    A checkpoint is saved every `every` timesteps, and the newest `keep` are kept. Opening one can run any code.
    """

    def __init__(self, folder: str | os.PathLike[str], every: int = 100_000, keep: int = 2) -> None:
        self._every = positive_integer("every", every)
        self._folder = Folder(Path(folder).resolve(), positive_integer("keep", keep))
        if self._folder.path.is_dir():
            with self._folder.locked():  # fail now if the folder is in use, before Monitors empty their files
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
        with self._folder.locked(), _noting_signals() as signals:
            run = _Run(model, callbacks, self._folder, self._every, signals)
            had_own_logger = model._custom_logger
            try:
                model.learn(total_timesteps, **{**learn_kwargs, **run.prepare(learn_kwargs), "callback": run})
            finally:
                model._custom_logger = had_own_logger
            run.end_if_signalled()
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
        self, model: Any, callbacks: list[BaseCallback], folder: Folder, every: int, signals: list[tuple[int, Any]]
    ) -> None:
        super().__init__(callbacks)
        self.model, self._folder, self._every, self._signals = model, folder, every, signals
        self._state, self._identity = State(model, callbacks), identity.of(model)
        self._resumed = folder.newest()  # the checkpoint to resume from, until it is loaded
        self._rollouts = 0
        self._saved_at: int | None = None

    def prepare(self, learn_kwargs: dict[str, Any]) -> dict[str, Any]:
        """Prepares to resume, and returns the keywords of learn() that must override `learn_kwargs`."""
        if self._resumed is None:
            return {}
        path, manifest = self._resumed
        identity.check(self._identity, manifest["identity"], path)
        self._rollouts = manifest["rollouts"]
        logs.use_earlier_run(self.model, manifest["logs"])
        for name, recorder in self._state.recorders.items():  # or the reset would record over the first clip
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
        with self._going_on("note the run's TensorBoard file"):
            self._state.logs.register()
        if self._resumed is not None:
            self.model.num_timesteps = self.model._num_timesteps_at_start = self._resumed[1]["steps"]
            if self._is_finished():
                self._load(self._resumed[0])

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps
        if self._resumed is not None:
            self._load(self._resumed[0])
        elif self._saved_at is None or self._signals or steps // self._every > self._saved_at // self._every:
            self._save()
        self.end_if_signalled()
        self._rollouts += 1
        super()._on_rollout_start()

    def _on_training_end(self) -> None:
        if self._is_finished() and self._saved_at != self.model.num_timesteps:
            self._save()
        super()._on_training_end()

    def _load(self, path: Path) -> None:
        with zipfile.ZipFile(path) as archive:
            try:
                self._state.load(archive)
            except ValueError as error:
                raise ValueError(f"{path} is of another run: {error}. Give each run a folder of its own.") from None
        self._resumed, self._saved_at = None, self.model.num_timesteps

    @contextlib.contextmanager
    def _going_on(self, action: str, survived: tuple[type[Exception], ...] = (OSError,)) -> Iterator[None]:
        try:
            yield
        except survived as error:
            errors.warn(f"could not {action} in {self._folder.path}, and training goes on: {error}")

    def _save(self) -> None:
        """Writes a checkpoint.

        An env that cannot be saved at the very start ends the run, which has nothing to lose then.
        """
        model, is_first = self.model, self._saved_at is None
        self._saved_at = steps = int(model.num_timesteps)
        manifest = {
            "identity": self._identity,
            "steps": steps,
            "rollouts": self._rollouts,
            "logs": model.tensorboard_log and model.logger.dir and os.path.basename(model.logger.dir),
            "recorders": {name: recorder.step_id for name, recorder in self._state.recorders.items()},
        }
        with (
            self._going_on(
                f"write the checkpoint of step {steps:,}", (OSError,) if is_first else (OSError, errors.Error)
            ),
            self._folder.adding(steps, manifest) as archive,
        ):
            self._state.save(archive)

    def end_if_signalled(self) -> None:
        if not self._signals:
            return
        number, handler = self._signals[0]
        name = signal.Signals(number).name
        print(f"envring: stopping for {name}. Run the same command to go on from {self._folder.path}", file=sys.stderr)
        if callable(handler):
            handler(number, None)
        raise SystemExit(os.EX_TEMPFAIL)

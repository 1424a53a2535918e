"""All that the rest of a run depends on, between two rollouts."""

import contextlib
import inspect
import io
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import Distribution

from envring._envs.saving import graphs, reach, streams
from envring._envs.saving.errors import Unsaveable
from envring._shared import errors
from envring.sb3._checkpoints import replay, sharing
from envring.sb3._checkpoints.envs import Envs, held_by, labelled
from envring.sb3._checkpoints.logs import Logs
from envring.sb3._checkpoints.pools import Pool
from envring.sb3._checkpoints.rules import Rules, holds_no_state, is_of_the_process
from envring.sb3._checkpoints.weights import Weights

_DATA = (int, float, np.ndarray, np.generic, np.random.Generator, torch.Tensor, type(None))


def _asks_for(cls: type, name: str) -> bool:
    """Whether the class's code tests for the attribute. A wrong answer gives an error, and never another result."""
    test = rf"self\.{name} is (not )?None|not self\.{name}\b|(has|get)attr\(self, .{name}\b"
    with contextlib.suppress(OSError):
        return any(re.search(test, inspect.getsource(method)) for method in reach.methods_of(cls))
    return False


def _graphs_of(pools: dict[str, Pool]) -> Iterable[graphs.Graph]:
    return (graph for pool in pools.values() for graph in pool.graphs)


def _give_snapshots(
    archive: zipfile.ZipFile, pools: dict[str, Pool], use: Callable[[Pool, bytes], None], ours: sharing.OfTheTrainer
) -> None:
    with sharing.seeing(ours, _graphs_of(pools)):
        for name, pool in pools.items():
            if f"pools/{name}" in archive.namelist():
                use(pool, archive.read(f"pools/{name}"))


class State:
    """A run's state. Make it before learn() resets the envs, and call begin() once the callbacks have started."""

    def __init__(self, model: Any, callbacks: list[BaseCallback], unchecked: frozenset[str]) -> None:
        self._model, self._callbacks, self._unchecked = model, list(callbacks), unchecked
        for callback in self._callbacks:
            self._callbacks += [one for one in held_by([callback], BaseCallback) if one not in self._callbacks]
        self.envs = Envs(model, self._callbacks, unchecked)
        self._dropped: set[tuple[str, str]] = set()

    def begin(self, folder: Path, kept: dict[str, Any]) -> None:
        model, envs = self._model, self.envs
        envs.begin()
        self.logs = Logs(model.logger, folder)
        self._buffer = vars(model).get("replay_buffer")
        self._first_row = getattr(self._buffer, "pos", 0) - model.num_timesteps // model.n_envs
        modules = dict(model.policy.named_modules(prefix="policy")) if isinstance(model.policy, torch.nn.Module) else {}
        roots = {"model": model, **modules, **labelled(self._callbacks), **envs.first_wrappers}
        for name, module in modules.items():
            roots |= {f"{name}.{key}": one for key, one in vars(module).items() if isinstance(one, Distribution)}
        for name in ("replay_buffer", "rollout_buffer"):
            roots |= {} if vars(model).get(name) is None else {f"model.{name}": vars(model)[name]}
        kept = {**kept, **envs.recorders, **replay.arrays_of(self._buffer), "logger": model.logger}
        kept |= {f"vector env {name}": pool.envs for name, pool in envs.first_pools.items()}
        self._first_names = [{name for name, one in vars(each).items() if one is not None} for each in self._callbacks]
        self._weights = Weights(model, modules)
        self._graph = graphs.Graph(roots, Rules(modules.values()), kept | self._weights.kept)

    def _adopt_late_envs(self) -> None:
        pools = {label: pool.envs for label, pool in self.envs.late_pools.items()}
        self._graph.adopt({label: one for label, one in self.envs.late.items() if label not in pools}, pools)

    def save(self, archive: zipfile.ZipFile, with_the_replay_buffer: bool = True) -> None:
        envs = self.envs
        envs.find_late()
        self._adopt_late_envs()
        self._graph.pickler(file := io.BytesIO()).dump({label: type(one) for label, one in envs.late.items()})
        archive.writestr("later.pickle", file.getvalue())
        with self._seeing_the_envs():
            writing = self._write_graph(file := io.BytesIO())
            with sharing.seeing(ours := sharing.OfTheTrainer(self._graph, writing.met, []), _graphs_of(envs.pools)):
                snapshots = dict(envs.snapshots())
                snapshots = dict(envs.snapshots()) if ours.has_found_more else snapshots
            writing.append(ours.shared)
        for name, snapshot in snapshots.items():
            archive.writestr(f"pools/{name}", snapshot)
        archive.writestr("state.pickle", file.getbuffer())
        if with_the_replay_buffer:
            replay.save(self._buffer, archive, self._first_row + self._model.num_timesteps // self._model.n_envs)

    def refuse_late_files(self) -> None:
        """A resumed callback is past the step at which it opens a file, and so would find none."""
        for callback, first in zip(self._callbacks, self._first_names, strict=True):
            late = [name for name, one in vars(callback).items() if name not in first and one is not None]
            late = [name for name in late if is_of_the_process(vars(callback)[name]) and name not in self._unchecked]
            if late and not any(_asks_for(type(callback), name) for name in late):
                raise errors.Error(
                    f"{type(callback).__name__}.{late[0]} cannot be saved, so a resumed run would lack it. Make it "
                    f"in _on_training_start(). If the callback makes it whenever it is missing, pass unchecked={late}"
                )

    def _seeing_the_envs(self) -> Any:
        return sharing.seeing(sharing.OfTheEnvs(list(_graphs_of(self.envs.first_pools))), [self._graph])

    def _write_graph(self, file: io.BytesIO) -> graphs.Writing:
        envs, logger = self.envs, self._model.logger
        extras = {
            **self._weights.save(),
            "streams": streams.save(),
            "pools": envs.beside_the_snapshots(),
            "later": envs.recipes(),
            "logs": self.logs.save(envs.wrappers),
            "unlogged": {
                name: (value, logger.name_to_count[name], logger.name_to_excluded.get(name, ("",)))
                for name, value in logger.name_to_value.items()
                if isinstance(value, (*_DATA, str))
            },
        }
        while True:
            try:
                file.seek(0)
                file.truncate()
                return self._graph.save(file, extras, self._dropped)
            except Unsaveable as error:
                path, name = error.place
                is_essential = path in ("", *envs.late) or (path == "model" and name in ("env", "policy"))
                if is_essential or error.place in self._dropped:
                    raise errors.Error(str(error)) from None
                if name not in self._unchecked and not holds_no_state(self._graph.value_at(path, name)):
                    way_out = f". If it has no bearing on the results, pass unchecked={[name]}" if name else ""
                    raise errors.Error(error.explained() + way_out) from None
                self._dropped.add(error.place)

    def mend_logs(self) -> None:
        """Reading a log mends what a second launch has done to it."""
        self.envs.find_late()
        self.logs.texts(self.envs.wrappers)
        self.envs.beside_the_snapshots()

    def _read(self, archive: zipfile.ZipFile) -> tuple[graphs.Reading, sharing.OfTheTrainer]:
        with self._seeing_the_envs():
            reading = self._graph.read(io.BytesIO(archive.read("state.pickle")))
            shared = reading.read_appended() if "later.pickle" in archive.namelist() else []
        return reading, sharing.OfTheTrainer(self._graph, {}, shared)

    def try_reading(self, archive: zipfile.ZipFile) -> None:
        """Reads the checkpoint that was just written, and calls the user's own methods of loading with it."""
        reading, ours = self._read(archive)
        torch.load(io.BytesIO(reading.extras["tensors"]), "cpu", weights_only=False)
        reading.restore(["self-saving"])
        _give_snapshots(archive, self.envs.pools, Pool.try_reading, ours)
        streams.load(reading.extras["streams"])

    def load(self, archive: zipfile.ZipFile, is_finished: bool) -> Callable[[], None]:
        """Restores the run from `archive`. If the envs refuse it with ValueError, the model is unchanged.

        Returns a function that undoes what the start of a rollout does to the trainer, such as to draw gSDE's noise.
        """
        model, envs = self._model, self.envs
        if "later.pickle" in archive.namelist():
            envs.take_blanks(self._graph.unpickler(io.BytesIO(archive.read("later.pickle"))).load())
            self._adopt_late_envs()
        reading, ours = self._read(archive)
        extras = reading.extras
        _give_snapshots(archive, envs.first_pools, Pool.restore, ours)
        reading.restore()
        if envs.late:
            envs.make_late(extras["later"])
            _give_snapshots(archive, envs.late_pools, Pool.restore, ours)
            reading.restore()  # making them may have changed what they share with the trainer
        replay.load(self._buffer, archive)
        self._weights.load(extras)
        beside = extras["pools"]
        if isinstance(beside, list):  # as in version 1
            beside = {str(number): each for number, each in enumerate(beside)}
        for name, pool in envs.pools.items():
            pool.take(*beside[name]) if name in beside else None
        self.logs.load(extras["logs"], envs.wrappers, is_finished)
        for name, (value, count, excluded) in extras["unlogged"].items():
            model.logger.record(name, value, excluded)
            model.logger.name_to_count[name] = count
        streams.load(extras["streams"])

        def load_again() -> None:
            reading.restore(["instance"])
            streams.load(extras["streams"])

        return load_again

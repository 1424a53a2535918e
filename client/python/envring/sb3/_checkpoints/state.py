"""All that the rest of a run depends on, at the start of a rollout."""

import functools
import io
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.vec_env import VecEnv

from envring._envs.saving import graphs, object_kinds, streams
from envring._envs.saving.errors import Unsaveable
from envring._shared import errors
from envring.sb3._checkpoints import replay
from envring.sb3._checkpoints.logs import Logs
from envring.sb3._checkpoints.pools import Pool, records_video
from envring.sb3._layers import layers_of

# A model's attributes that belong to one process, or stand for parts of its policy.
_OF_THE_PROCESS = (
    "_custom_logger", "_num_timesteps_at_start", "_total_timesteps", "batch_norm_stats", "batch_norm_stats_target",
    "device", "policy_kwargs", "rollout_buffer", "start_time", "tensorboard_log", "verbose",
)  # fmt: skip
# Modules whose objects only report, and have connections of their own.
_REPORTERS = (
    "aim", "clearml", "comet_ml", "logging", "matplotlib", "mlflow", "neptune", "optuna", "rich",
    "stable_baselines3.common.logger", "stable_baselines3.common.monitor", "tensorboard", "tensorboardX",
    "torch.utils.tensorboard", "tqdm", "wandb",
)  # fmt: skip
_TRAINERS = ("argparse", "envring", "gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3", "types")
_OF_EVERY_MODULE = vars(torch.nn.Module()).keys() - {"training", "_modules", "_parameters"}
_DATA = (int, float, np.ndarray, np.generic, np.random.Generator, torch.Tensor, type(None))


def _is_from(obj: Any, modules: Iterable[str]) -> bool:
    return f"{object_kinds.module_of(type(obj))}.".startswith(tuple(f"{module}." for module in modules))


class _Rules(graphs.Rules):
    def __init__(self, modules: Iterable[Any]) -> None:
        self._modules = set(map(id, modules))

    def left(self, obj: Any, own: dict[str, Any]) -> Collection[str]:
        names = {name for name, value in own.items() if _is_from(value, _REPORTERS)}
        if isinstance(obj, BaseAlgorithm):
            tensors = (name.partition(".")[0] for names in obj._get_torch_save_params() for name in names)
            # Leave out less than the model's own save() does, since that drops the state of an LSTM.
            parts = (name for name, value in own.items() if isinstance(value, torch.nn.Module | VecEnv))
            return names.union(_OF_THE_PROCESS, tensors, parts)
        if isinstance(obj, Distribution):
            return own.keys() - {"exploration_mat", "exploration_matrices"}
        if id(obj) in self._modules:
            return names.union(_OF_EVERY_MODULE, (name for name, value in own.items() if callable(value)))
        if isinstance(obj, BaseCallback | VecEnv):
            names.update(["class_attributes", "globals", "locals", "parent", "render_mode"])
        return names

    def keeps_settings(self, obj: Any) -> bool:
        """True for callbacks and the like, so that a script may change where a callback saves, or how often."""
        return not isinstance(obj, BaseAlgorithm | BaseBuffer | torch.nn.Module | VecEnv)

    def follows(self, obj: Any, child: Any) -> bool:
        """Another library's object is saved whole or not at all."""
        is_foreign = object_kinds.is_a_library(object_kinds.module_of(type(child))) and not _is_from(child, _TRAINERS)
        return not is_foreign or object_kinds.kind_of(child) != "instance" or isinstance(child, torch.nn.Module)


def _labelled(objects: Iterable[Any]) -> dict[str, Any]:
    return graphs.labelled((type(obj).__name__, obj) for obj in {id(obj): obj for obj in objects}.values())


def _held_by(callbacks: Iterable[Any], cls: type) -> list[Any]:
    values = (value for callback in callbacks for name, value in vars(callback).items() if name != "parent")
    items = (item for value in values for item in (value if type(value) in (list, tuple) else [value]))
    return [item for item in items if isinstance(item, cls)]


class State:
    """A run's state. Make it before learn() resets the envs, and call begin() once the callbacks have started."""

    def __init__(self, model: Any, callbacks: list[BaseCallback]) -> None:
        self._model, self._callbacks = model, list(callbacks)
        for callback in self._callbacks:
            self._callbacks += [one for one in _held_by([callback], BaseCallback) if one not in self._callbacks]
        if not Pool.can_save(bottom := layers_of(model.env)[-1]):
            raise TypeError(
                f"Checkpoints cannot save the envs of {type(bottom).__module__}.{type(bottom).__name__}. "
                "Use SubprocVecEnv, DummyVecEnv or make_vec_env from envring.sb3."
            )
        self._pools: list[Pool] = []
        self._find_envs()
        self._dropped: set[tuple[str, str]] = set()

    def _find_envs(self) -> None:
        stacks = [layers_of(envs) for envs in (self._model.env, *_held_by(self._callbacks, VecEnv))]
        self._wrappers = _labelled(wrapper for stack in stacks for wrapper in stack[:-1])
        for *_, bottom in stacks:
            if Pool.can_save(bottom) and all(bottom is not pool.envs for pool in self._pools):
                self._pools.append(Pool(bottom))

    @property
    def recorders(self) -> dict[str, Any]:
        """The video recorders, by name. A clip that was under way is not continued."""
        return {name: one for name, one in self._wrappers.items() if records_video(one)}

    def begin(self, folder: Path, kept: dict[str, Any]) -> None:
        model = self._model
        self._find_envs()
        self.logs = Logs(model.logger, self._wrappers, folder)
        self._buffer = vars(model).get("replay_buffer")
        modules = dict(model.policy.named_modules(prefix="policy")) if isinstance(model.policy, torch.nn.Module) else {}
        roots = {"model": model, **modules, **_labelled(self._callbacks), **self._wrappers}
        for name, module in modules.items():
            roots |= {f"{name}.{key}": one for key, one in vars(module).items() if isinstance(one, Distribution)}
        if self._buffer is not None:
            roots["model.replay_buffer"] = self._buffer
        kept = {**kept, **self.recorders, **replay.arrays_of(self._buffer), "logger": model.logger}
        kept |= {f"vector env {number}": pool.envs for number, pool in enumerate(self._pools)}
        kept |= {name: one for name, one in self._torch_objects(0).items() if not isinstance(one, torch.nn.Module)}
        kept |= self._weights()
        self._graph = graphs.Graph(roots, _Rules(modules.values()), kept)

    def _weights(self) -> dict[str, Any]:
        return dict(getattr(self._model.policy, "named_parameters", lambda _: ())("policy"))

    def _torch_objects(self, which: int) -> dict[str, Any]:
        """The model's objects that have a state_dict() if `which` is 0, and its lone tensors if it is 1."""
        names = self._model._get_torch_save_params()[which]
        return {name: functools.reduce(getattr, name.split("."), self._model) for name in names}

    def _save_pools(self, archive: zipfile.ZipFile) -> None:
        for number, pool in enumerate(self._pools):
            try:
                if pool.saving._has_state():
                    archive.writestr(f"pools/{number}", pool.saving.snapshot())
            except errors.Error as error:
                if number == 0:
                    raise
                errors.warn(f"a callback's envs are left out of the checkpoint: {error}")

    def save(self, archive: zipfile.ZipFile) -> None:
        self._save_pools(archive)
        logger, tensors = self._model.logger, io.BytesIO()
        # Gradients that no optimiser clears still count when gradients are clipped, so they are saved.
        gradients = {name: (one.requires_grad, one.grad) for name, one in self._weights().items()}
        torch.save((self._model.get_parameters(), self._torch_objects(1), gradients), tensors)
        extras = {
            "tensors": tensors.getvalue(),
            "streams": streams.save(),
            "pools": [(pool.attributes(), pool.saving._read_logs()) for pool in self._pools],
            "logs": self.logs.save(),
            "unlogged": {
                name: (value, logger.name_to_count[name], logger.name_to_excluded.get(name, ("",)))
                for name, value in logger.name_to_value.items()
                if isinstance(value, (*_DATA, str))
            },
        }
        while True:
            try:
                self._graph.save(file := io.BytesIO(), extras, self._dropped)
                break
            except Unsaveable as error:
                if error.place in (("", ""), *self._dropped):
                    raise errors.Error(str(error)) from None
                self._dropped.add(error.place)
                errors.warn(f"checkpoints leave an attribute out: {error.explained()}")
        archive.writestr("state.pickle", file.getbuffer())
        replay.save(self._buffer, archive)

    def load(self, archive: zipfile.ZipFile) -> None:
        """Restores the run from `archive`. If this raises ValueError, the model is unchanged."""
        model = self._model
        extras, restore = self._graph.read(io.BytesIO(archive.read("state.pickle")))
        for number, pool in enumerate(self._pools):
            if f"pools/{number}" in archive.namelist():
                pool.saving.restore(archive.read(f"pools/{number}"), allow_pickle=True)
        restore()
        replay.load(self._buffer, archive)
        parameters, tensors, gradients = torch.load(io.BytesIO(extras["tensors"]), "cpu", weights_only=False)
        model.set_parameters(parameters)
        for name, tensor in self._torch_objects(1).items():
            tensor.data.copy_(tensors[name])
        for name, weights in self._weights().items():
            weights.requires_grad, gradient = gradients[name]
            weights.grad = None if gradient is None else gradient.to(weights.device)
        for pool, (attributes, logs) in zip(self._pools, extras["pools"], strict=False):
            pool.take(attributes)
            pool.saving._write_logs(logs)
        self.logs.load(extras["logs"])
        for name, (value, count, excluded) in extras["unlogged"].items():
            model.logger.record(name, value, excluded)
            model.logger.name_to_count[name] = count
        streams.load(extras["streams"])

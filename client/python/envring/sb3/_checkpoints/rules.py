"""What a checkpoint leaves out of the trainer's objects. It saves all else."""

import csv
import io
import types
from collections.abc import Collection, Iterable
from typing import Any

import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.vec_env import VecEnv

from envring._envs.saving import anchors, machinery, object_kinds

# A model's attributes that belong to one process, or stand for parts of its policy.
_OF_THE_PROCESS = (
    "_custom_logger", "_num_timesteps_at_start", "_total_timesteps", "batch_norm_stats", "batch_norm_stats_target",
    "device", "policy_kwargs", "run_ahead", "start_time", "tensorboard_log", "verbose",
)  # fmt: skip
# Each rollout makes these anew.
_OF_A_ROLLOUT = (
    "action_masks", "actions", "advantages", "cell_states_pi", "cell_states_vf", "episode_starts", "hidden_states_pi",
    "hidden_states_vf", "log_probs", "observations", "returns", "rewards", "values",
)  # fmt: skip
# Modules whose objects only report, and have connections of their own.
_REPORTERS = (
    *machinery.REPORTERS, "stable_baselines3.common.logger", "stable_baselines3.common.monitor",
    "torch.utils.tensorboard",
)  # fmt: skip
_OF_THREADS = ("_thread", "concurrent.futures.thread", "multiprocessing.synchronize", "threading")
_TRAINERS = ("argparse", "envring", "gymnasium", "rl_zoo3", "sb3_contrib", "stable_baselines3", "types")


def _is_from(obj: Any, modules: Iterable[str]) -> bool:
    named = obj if type(obj) is types.FunctionType else type(obj)
    return f"{object_kinds.module_of(named)}.".startswith(tuple(f"{module}." for module in modules))


def holds_no_state(value: Any) -> bool:
    """Whether it is a lock, a thread or a file for output, or has only such items. Each launch makes its own."""
    if type(value) in (dict, list, tuple):
        return all(map(holds_no_state, value.values() if type(value) is dict else value))
    return is_of_the_process(value)


def is_of_the_process(value: Any) -> bool:
    if isinstance(value, io.IOBase):
        return value.closed or not value.readable()
    return isinstance(value, csv.DictWriter | type(csv.writer(io.StringIO()))) or _is_from(
        value, (*_OF_THREADS, *_REPORTERS)
    )


class Rules(anchors.Rules):
    may_lose_roots = True

    def __init__(self, modules: Iterable[Any]) -> None:
        # The functions that each of the policy's modules had at the start. Compiled ones could not be pickled.
        self._functions = {id(one): {name: f for name, f in vars(one).items() if callable(f)} for one in modules}

    def left(self, obj: Any, own: dict[str, Any]) -> Collection[str]:
        names = {name for name, value in own.items() if _is_from(value, _REPORTERS)}
        if isinstance(obj, BaseAlgorithm):
            return names.union(_OF_THE_PROCESS)
        if isinstance(obj, Distribution):
            return own.keys() - {"exploration_mat", "exploration_matrices"}
        if isinstance(obj, BaseBuffer):
            return names.union(["device"], _OF_A_ROLLOUT if isinstance(obj, RolloutBuffer) else ())
        if id(obj) in self._functions:
            hooks = ((name, hook) for name in own if name.endswith("_hooks") for hook in own[name].values())
            # An LSTM has weak references to its weights.
            return names.union(["_flat_weight_refs"], (name for name, hook in hooks if _is_from(hook, _REPORTERS)))
        if isinstance(obj, BaseCallback | VecEnv):
            names.update(["class_attributes", "globals", "locals", "parent", "render_mode"])
        return names

    def settings(self, anchor: anchors.Anchor) -> dict[str, Any]:
        """Callbacks and the like keep theirs, so that a script may change where a callback saves, or how often."""
        if isinstance(obj := anchor.get(), BaseAlgorithm | BaseBuffer | torch.nn.Module | VecEnv):
            return self._functions.get(id(obj), {})
        return anchor.origin if anchor.kind == "instance" else {}

    def can_do_without(self, obj: Any) -> bool:
        return not isinstance(obj, BaseAlgorithm | VecEnv)

    def follows(self, obj: Any, child: Any) -> bool:
        """The object of a library that we do not follow is saved whole or not at all."""
        if any(child is function for function in self._functions.get(id(obj), {}).values()):
            return False
        is_foreign = machinery.is_machinery(object_kinds.module_of(type(child))) and not _is_from(child, _TRAINERS)
        return not is_foreign or object_kinds.kind_of(child) != "instance" or isinstance(child, torch.nn.Module)

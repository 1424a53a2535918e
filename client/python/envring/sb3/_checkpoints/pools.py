"""One vector env of a run, without its wrappers."""

import contextlib
import copy
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from envring import _client
from envring._envs import calls
from envring._envs.saving import making
from envring._envs.saving.graphs import Graph
from envring._envs.saving.launches import ForACheckpoint
from envring._face.saving import Saving
from envring.sb3._serial import DummyVecEnv

# What a vector env keeps in the trainer, between a call and the next reset.
_ATTRIBUTES = ("_seeds", "_options", "reset_infos")
# For each of SB3's own DummyVecEnvs, one of ours over the same envs. It is kept for the later stages of a run.
_stand_ins: weakref.WeakKeyDictionary[VecEnv, DummyVecEnv] = weakref.WeakKeyDictionary()
# How each vector env's envs were made, as it was before any run changed them.
_settings: weakref.WeakKeyDictionary[VecEnv, dict[str, making.Description]] = weakref.WeakKeyDictionary()


class Pool:
    def __init__(self, envs: Any, unchecked: frozenset[str], is_late: bool = False) -> None:
        """Make it before the envs' first reset, unless they are in one of our classes."""
        self.envs, self._unchecked, self._is_late = envs, unchecked, is_late
        if not isinstance(envs, Saving) and envs not in _stand_ins:
            _stand_ins[envs] = object.__new__(DummyVecEnv)
            self.saving._prepare_to_start()
            self.saving._was_reset = True

    @staticmethod
    def can_save(envs: VecEnv) -> bool:
        return isinstance(envs, Saving | DummyVecEnv.__bases__[-1])

    @property
    def saving(self) -> Any:
        if isinstance(self.envs, Saving):
            return self.envs
        vars(stand_in := _stand_ins[self.envs]).update(vars(self.envs))
        return stand_in

    @property
    def _count(self) -> int:
        """Not `num_envs`, which counts each agent of a multi-agent env."""
        return self.saving._count_envs()

    @functools.cached_property
    def _functions(self) -> list[making.Function | None]:
        args, keywords = vars(self.envs).get("_made_with", ((), {}))
        env_fns = keywords.get("env_fns", args[0] if args else None)
        are_known = isinstance(env_fns, Sequence) and len(env_fns) == self._count and callable(env_fns[0])
        return list(map(making.Function, env_fns)) if are_known else [None] * self._count

    def settings(self) -> dict[str, making.Description]:
        """How each env was made."""
        if self.envs in _settings:
            return _settings[self.envs]
        outlives_runs = vars(self.envs).get("_made_with", ((), {}))[1].get("name") is not None
        stacks = self.saving._ask_savers([calls.Describe(outlives_runs)] * self._count)
        found: dict[str, making.Description] = {}
        for env, function in enumerate(self._functions):
            classes, arguments = stacks[env] if stacks else ({}, {})
            own = classes | (function.surely_given(arguments) if function else arguments)
            found |= {f"env {env}'s {name}": value for name, value in own.items()}
            for name, value in function.settings.items() if function else ():
                found[f"env {env}'s function's {name}"] = value
        return _settings.setdefault(self.envs, found)

    @property
    def graphs(self) -> list[Graph]:
        """Those of the envs that are in this process."""
        if not isinstance(self.saving, DummyVecEnv) or "envs" not in vars(self.saving):
            return []
        host = self.saving._hold_envs()
        return list(filter(None, map(host.graph_of, host.envs)))

    @contextlib.contextmanager
    def _for_a_checkpoint(self) -> Iterator[None]:
        """What was drawn while an env was made is state, and so is all of an env that a callback has made."""
        usual = ForACheckpoint(self._is_late, self._is_late, self._unchecked)
        purposes = (one.purpose(self._unchecked) if one and not self._is_late else usual for one in self._functions)
        self.saving._ask_savers(list(map(calls.SaveFor, purposes)))
        try:
            yield
        finally:
            self.saving._ask_savers([calls.SaveFor(None)] * self._count)

    def snapshot(self) -> bytes | None:
        """None for envs that have no state yet."""
        if not self.saving._has_state():
            return None
        with self._for_a_checkpoint():
            return self.saving.snapshot()

    def restore(self, snapshot: bytes) -> None:
        with self._for_a_checkpoint():
            self.saving.restore(snapshot, allow_pickle=True)

    def try_reading(self, snapshot: bytes) -> None:
        """Raises if the envs could not load the snapshot that they have just given."""
        each = _client.open_snapshot(snapshot, True)["envs"]
        self.saving._ask_savers([calls.TryReading(saved.get("pickle")) for saved in each])

    def beside_the_snapshot(self) -> tuple[dict[str, Any], Any]:
        return {name: copy.copy(getattr(self.envs, name)) for name in _ATTRIBUTES}, self.saving._read_logs()

    def take(self, attributes: dict[str, Any], logs: Any) -> None:
        """They may be a SubprocVecEnv's, whose `reset_infos` is a tuple that a DummyVecEnv could not write to."""
        is_serial = isinstance(self.envs, DummyVecEnv.__bases__[-1])
        vars(self.envs).update({name: list(value) if is_serial else value for name, value in attributes.items()})
        self.saving._write_logs(logs)

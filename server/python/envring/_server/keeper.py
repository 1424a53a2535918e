"""Snapshots and parameters of the envs in a Python worker. Parameters need all their layers to be native."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from envring._envs import core_states
from envring._envs.recognition import StaysInPython
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.stacks import Saver


class Refusal(Exception):
    """Fails a call as a native worker would. With `bad_input`, the trainer gets a ValueError."""

    def __init__(self, text: str, bad_input: bool) -> None:
        super().__init__(text)
        self.bad_input = bad_input


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except StaysInPython as why:
        raise Refusal(f"only native envs have parameters, and {why}", False) from None
    except Unsaveable as error:
        raise Refusal(error.explained(), False) from None
    except (ValueError, TypeError) as error:
        raise Refusal(str(error), True) from None


class Keeper:
    """Saves and loads a worker's envs, and keeps their pending parameters. `index` is the number of an env."""

    def __init__(self) -> None:
        self.pending: dict[int, dict[str, Any]] = {}  # the parameters for the next resets
        self._savers: dict[int, Saver] = {}

    def meet(self, env: gym.Env, index: int) -> None:
        """Notes an env that has just been made. What changes from now on is its state."""
        self._savers[index] = Saver(env)

    def save(self, index: int, is_sealed: bool, rows: dict[str, Any], only_to_undo: bool) -> dict[str, Any]:
        return {**self._savers[index].save(rows, only_to_undo, is_sealed), "pending": self.pending.get(index, {})}

    def load(self, env: gym.Env, index: int, saved: dict[str, Any]) -> list[str]:
        """Loads the env's dict of a snapshot, and returns warnings."""
        if saved["pending"]:
            self.check(env, index, saved["pending"])
        warnings = self._savers[index].load(saved)
        self.pending.pop(index, None)
        self.schedule(env, index, saved["pending"])
        return warnings

    def parameters(self, env: gym.Env, index: int) -> dict[str, Any]:
        return core_states.of(env.unwrapped).parameters()

    def check(self, env: gym.Env, index: int, values: dict[str, Any]) -> None:
        core_states.of(env.unwrapped).check_parameters(values)

    def schedule(self, env: gym.Env, index: int, values: dict[str, Any]) -> None:
        if values:
            self.pending.setdefault(index, {}).update(values)

    def apply(self, env: gym.Env, index: int) -> None:
        if index in self.pending:
            core_states.of(env.unwrapped).apply_parameters(self.pending.pop(index))

    @contextlib.contextmanager
    def yielding(self, env: gym.Env, index: int) -> Iterator[None]:
        """Drops the pending parameter of each attribute that is set in this block, since the later change wins."""
        before = dict(vars(env.unwrapped))
        yield
        now = vars(env.unwrapped)
        self.pending[index] = {
            name: value for name, value in self.pending[index].items() if now.get(name) is before.get(name)
        }

"""Snapshots and parameters of the envs in a Python worker, which works while all their layers are native."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from envring._envs import core_states, states
from envring._envs.recognition import StaysInPython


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
        raise Refusal(f"only native envs have snapshots and parameters, and {why}", False) from None
    except NotImplementedError as error:
        raise Refusal(str(error), False) from None
    except (ValueError, TypeError) as error:
        raise Refusal(str(error), True) from None


class Keeper:
    """Its methods take an env and its number."""

    def __init__(self) -> None:
        self.pending: dict[int, dict[str, Any]] = {}  # the parameters for the next resets

    def save(self, env: gym.Env, index: int, rows: dict[str, Any]) -> dict[str, Any]:
        return {**states.save(env, rows), "pending": self.pending.get(index, {})}

    def load(self, env: gym.Env, index: int, saved: dict[str, Any]) -> None:
        self.check(env, index, saved["pending"])
        states.load(env, saved)
        self.pending.pop(index, None)
        self.schedule(env, index, saved["pending"])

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
        """An attribute that is set meanwhile wins over a pending parameter of that name, as the later of the two."""
        before = dict(vars(env.unwrapped))
        yield
        now = vars(env.unwrapped)
        self.pending[index] = {
            name: value for name, value in self.pending[index].items() if now.get(name) is before.get(name)
        }

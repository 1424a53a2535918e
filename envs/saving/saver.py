"""Saves and loads one env, as its dict of proto/snapshot.h."""

import contextlib
from typing import Any

import gymnasium as gym
from envring._envs.saving import making
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.format import SavedEnv
from envring._envs.saving.graphs import Graph
from envring._envs.saving.known_stack import KnownStack
from envring._envs.saving.launches import ForACheckpoint
from envring._envs.saving.users_stack import UsersStack
from envring._envs.stack.layers import layers
from envring._shared import errors, quiet

_NOTHING: SavedEnv = {"state": {}, "parameters": {}, "kwargs": {"envring.complete": True}, "unsaved": True}


class Saver:
    """Saves and loads one env. Make it before the env's first reset, and keep it."""

    def __init__(self, env: gym.Env, holder: Any = None, earlier: "Saver | None" = None) -> None:
        """`holder` is the serial class's object. `earlier` is the saver from before the env got other wrappers."""
        self._layers = list(layers(env))
        self._problem: str | None = None
        self.purpose: ForACheckpoint | None = None
        try:
            self._known: KnownStack = KnownStack(env, getattr(earlier, "_known", None))
            self._users = UsersStack(env, holder)
        except Exception as error:  # an error must not stop a program that takes no snapshot
            self._problem = f"{type(self._layers[-1]).__name__} cannot be saved, since looking at it raised {error!r}"

    def look_again(self) -> None:
        """Looks for anchors again, before the first reset or restore.

        What the trainer has given the env meanwhile then stays shared.
        """
        with contextlib.suppress(Exception):
            self._users.graph.look()

    @property
    def graph(self) -> Graph | None:
        return None if self._problem else self._users.graph

    def is_of(self, env: gym.Env) -> bool:
        return list(map(id, layers(env))) == list(map(id, self._layers))

    def save(self, rows: SavedEnv, only_to_undo: bool, is_sealed: bool = False) -> SavedEnv:
        """The env's dict, except "pending". `rows` has the keys of server/worker/saved_rows.h. Raises Unsaveable."""
        checks = not (only_to_undo or is_sealed)
        try:
            if self._problem:
                raise Unsaveable(self._problem)
            known = None if self.purpose and self.purpose.may_vary else self._known.save(rows, checks)
            return known or rows | self._users.save(checks, self.purpose)
        except Unsaveable:
            if only_to_undo:
                return rows | _NOTHING
            raise

    def describe(self, as_made: bool) -> making.Making:
        return making.Making({}, {}) if self._problem else making.of_stack(self._users, as_made)

    def try_reading(self, pickled: bytes) -> None:
        """Raises envring.Error if the "pickle" that save() has just given could not be loaded."""
        try:
            self._users.try_reading(pickled)
        except Exception as error:
            raise errors.Error(f"reading its saved state raises {type(error).__name__}: {error}") from error

    def load(self, saved: SavedEnv) -> list[str]:
        """Loads the env's dict, and returns warnings.

        Raises ValueError if it does not fit, perhaps after loading a part.
        """
        with errors.collecting_warnings() as texts, quiet.ignoring():
            self._load(saved)
        return texts

    def _load(self, saved: SavedEnv) -> None:
        if self._problem and "unsaved" not in saved:
            raise ValueError(self._problem)
        if "pickle" in saved:
            self._users.load(saved)
        elif "unsaved" not in saved:
            try:
                self._known.load(saved)
            except (ValueError, MemoryError):
                raise
            except Exception as error:
                raise ValueError(f"the saved env is corrupted: {error!r}") from None

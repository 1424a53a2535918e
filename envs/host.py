"""Holds stacks in this process, and answers for them. Workers and the serial classes each have one."""

from typing import Any

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.families.family import Parameters
from envring._envs.saving.format import Fields, SavedEnv
from envring._envs.saving.graphs import Graph
from envring._envs.saving.saver import Saver
from envring._envs.stack import explaining, fusing
from envring._envs.stack.layers import core_of, label_of
from envring._shared import errors


class Host:
    """`index` is the number of an env. Bad values raise ValueError."""

    def __init__(self, fuses: bool, holder: Any = None) -> None:
        """`holder` is the serial class's object, which its envs may refer to."""
        self.fuser, self._holder = fusing.Fuser(fuses), holder
        self.envs: dict[int, gym.Env] = {}
        # The parameters for the next resets, each with what the env's attribute of that name was when it was set.
        self.pending: dict[int, dict[str, tuple[Any, Any]]] = {}
        self._savers: dict[int, Saver] = {}

    def hold(self, index: int, env: gym.Env) -> Saver:
        """Takes an env, or the one that it has under other wrappers. What changes from now on is its state."""
        self.envs[index], saver = env, self._savers.get(index)
        if saver is None or not saver.is_of(env):
            saver = self._savers[index] = Saver(env, self._holder, saver)
        return saver

    def drop(self, index: int) -> gym.Env:
        """Lets go of an env and of all that refers to it, and returns the env."""
        self.fuser.drop(index)
        self.pending.pop(index, None)
        self._savers.pop(index, None)
        return self.envs.pop(index)

    def look_at(self, index: int) -> fusing.Refusals:
        """Has the layers of the stack step natively, as far as they can as they are now."""
        return self.fuser.fuse(index, self.envs[index])

    def explain(self, index: int) -> explaining.Stack:
        return explaining.rows_of(self.envs[index], self.look_at(index))

    def saver_of(self, index: int) -> Saver:
        return self._savers[index]

    def graph_of(self, index: int) -> Graph | None:
        return self._savers[index].graph

    def save(self, index: int, rows: SavedEnv, only_to_undo: bool, is_sealed: bool = False) -> SavedEnv:
        """The env's dict of a snapshot. `rows` has the keys of server/worker/saved_rows.h. Raises Unsaveable."""
        saved = self._savers[index].save(rows, only_to_undo, is_sealed) | {"pending": self.waiting(index)}
        if "pickle" in saved:  # it goes last, since a buffer that grew after it would copy it
            saved["pickle"] = saved.pop("pickle")
        return saved

    def load(self, index: int, saved: SavedEnv) -> list[str]:
        """Loads the env's dict of a snapshot, and returns warnings."""
        if saved["pending"]:
            self.parameters(index).check(saved["pending"])
        warnings = self._savers[index].load(saved)
        self.pending.pop(index, None)
        self.schedule(index, saved["pending"])
        return warnings

    def parameters(self, index: int) -> Parameters:
        """Raises envring.Error for an env of which we know none."""
        env = self.envs[index]
        if family := registry.family_of(core := core_of(env)):
            return family.parameters_of(core)
        for found in filter(None, (family.parameters_in(core) for family in registry.FAMILIES)):
            return found
        raise errors.Error(
            f"{label_of(env)} has no parameters, since it is no native env and holds no simulator that envring knows. "
            "Use set_attr()."
        )

    def schedule(self, index: int, values: Fields) -> None:
        """Keeps values that were checked, for the env's next reset."""
        if values:
            own = getattr(core_of(self.envs[index]), "__dict__", {})
            self.pending.setdefault(index, {}).update({name: (value, own.get(name)) for name, value in values.items()})

    def before_reset(self, index: int) -> None:
        if index in self.pending:
            values = self.waiting(index)
            del self.pending[index]
            self.parameters(index).apply(values)

    def waiting(self, index: int) -> Fields:
        """The pending parameters, less those whose attribute was set afterwards, since the later change wins."""
        own, seen = getattr(core_of(self.envs[index]), "__dict__", {}), self.pending.get(index, {})
        return {name: value for name, (value, attribute) in seen.items() if own.get(name) is attribute}

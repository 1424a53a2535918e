"""The Python side of server/worker/python/threaded_envs.h: it lends envs, and takes them back."""

import copy
import tempfile
from collections.abc import Container
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import calls
from envring._envs.families import registry
from envring._envs.families.family import Recipe, Returned
from envring._envs.host import Host
from envring._envs.stack import copies, explaining, fusing, lending
from envring._envs.stack.layers import core_of
from envring._envs.stack.recognition import StaysInPython
from envring._shared import memory
from envring._shared.source import Source
from gymnasium.envs.registration import load_env_creator


def _is_made_by_its_class(core: gym.Env) -> bool:
    """Whether the env's entry point is its class. A function as the entry point could make each env differently."""
    entry = core.spec.entry_point if core.spec else None
    return (load_env_creator(entry) if isinstance(entry, str) else entry) is type(core)


class Monitors:
    """The Python side of server/worker/python/monitors.h."""

    def __init__(self, first: gym.Env, host: Host) -> None:
        self._kept = tempfile.TemporaryFile()  # noqa: SIM115
        self.file, self.first = self._kept.fileno(), lending.monitor_settings(first)
        self._first, self._host = first, host

    def complete(self, index: int, info: dict[str, Any], total: float, steps: int, seconds: float) -> dict[str, Any]:
        """Returns info["episode"], and writes its row to the Monitor's file."""
        monitor = lending.monitor_of(self._host.envs.get(index, self._first))
        episode = {"r": total, "l": steps, "t": seconds, **{key: info[key] for key in monitor.info_keywords}}
        if monitor.results_writer:
            monitor.results_writer.write_row(episode)
        return episode


class Threads:
    def __init__(self, host: Host, first: gym.Env, source: Source, guests: Container[int]) -> None:
        """`first` is env 0, all of whose layers are native. `guests` are never lent. Raises StaysInPython."""
        self._host, self._action_seed, self._guests = host, source.action_seed, guests
        recipe, self._form = lending.recipe_for(first)
        core = core_of(first)
        family = registry.family_of(core)
        assert family is not None
        self._family, are_alike = family, source.uniform and _is_made_by_its_class(core)
        for_copies = family.recipe_for_copies(core, recipe) if are_alike else None
        # The env that the one function has made, if each env is a copy of it. It never takes a step.
        self.prototype = first if for_copies else None
        self.recipe = vars(for_copies or recipe)
        self.monitors = Monitors(first, host) if lending.monitor_of(first) else None
        self.needs_main_thread, self.frees_the_gil = False, family.frees_the_gil
        self._forecast = memory.Forecast(len(source))

    def _recipe_for(self, index: int) -> Recipe:
        """Raises StaysInPython."""
        if self.needs_main_thread:
            raise StaysInPython("a call has given the envs a function or a window", False)
        if why := fusing.worst([self._host.look_at(index)]):
            raise why
        recipe, form = lending.recipe_for(self._host.envs[index])
        if form != self._form:
            raise StaysInPython("it has another class, other wrappers or other spaces than env 0 was made with", False)
        return recipe

    def lend(self, index: int, steps: int, total: float, lost: float) -> lending.Loan | None:
        """Takes the length and the return of the episode so far. None if the env must stay at home."""
        if index in self._host.pending or index in self._guests:
            return None
        episode = {"steps": np.array([steps, 0], np.uint32), "return": np.array([total, lost, 0])}
        try:
            return lending.lend(self._host.envs[index], self._recipe_for(index), episode)  # type: ignore[arg-type]
        except Exception:  # whatever the cause, the objects can take the step
            return None

    def take_back(self, index: int, returned: Returned) -> gym.Env:
        host, is_new = self._host, index not in self._host.envs
        if is_new:
            assert self.prototype is not None
            self._forecast.count_one()
            env = copies.whole(self.prototype, self._family.copy_parts(core_of(self.prototype)))
            self._seed(env.action_space, index)
            host.hold(index, env)
            host.look_at(index)
        lending.take_back(host.envs[index], returned, is_new)
        host.schedule(index, returned["saved"]["pending"])
        return host.envs[index]

    def _seed(self, space: gym.Space, index: int) -> gym.Space:
        if self._action_seed is not None:
            space.seed(self._action_seed + index)
        return space

    def answer_without_objects(self, index: int, request: calls.Request) -> Any:
        """Answers a request whose answer is the same in every state."""
        assert self.prototype is not None
        if isinstance(request, calls.Explain):
            return explaining.rows_of(self.prototype)
        answer = request.answer(self.prototype)
        return self._seed(copy.copy(answer), index) if answer is self.prototype.action_space else answer

    def explain(self, index: int) -> explaining.Stack:
        *wrappers, core = stack = self._host.explain(index)
        try:
            if not any(row.reason for row in stack):
                self._recipe_for(index)
        except StaysInPython as why:
            return (*wrappers, core._replace(remedy=f"An env holds the GIL for part of each step, since {why}."))
        return stack

    def note(self, request: calls.Request) -> None:
        """Notes a call on an env's objects. A function of the user's or a window may belong to one thread."""
        name, value = request.setting() or ("", None)
        self.needs_main_thread |= callable(value) or (
            name == "render_mode" and isinstance(value, str) and value == "human"
        )

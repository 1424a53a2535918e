"""Saves a stack that has the user's own objects, as a graph of all its layers."""

import argparse
import dataclasses
import functools
import io
import sys
from collections.abc import Collection
from typing import Any

import gymnasium as gym
from envring._envs import multi_agent
from envring._envs.families import registry
from envring._envs.families.family import Simulator
from envring._envs.monitor_logs import is_monitor
from envring._envs.saving import anchors, chance, graphs, launches, named_state, object_kinds, streams
from envring._envs.saving.errors import SAVE
from envring._envs.saving.format import SavedEnv
from envring._envs.saving.layers import SCRATCH, is_known, is_scenery
from envring._envs.stack.layers import layers
from envring._shared import agents

_AFTER_A_RESET = ("_np_random", "_has_reset")


def _is_a_window(value: Any) -> bool:
    cls = type(value)
    if not object_kinds.module_of(cls).startswith("pygame"):
        return any(family.is_a_window(value) for family in registry.FAMILIES)
    return cls.__name__ == "Font" or (
        cls.__name__ == "Surface" and value is sys.modules["pygame"].display.get_surface()
    )


class _Rules(anchors.Rules):
    """The rules for a stack's graph. They also find the simulators, of the env and of any env that it holds."""

    def __init__(self) -> None:
        self.simulators: dict[int, tuple[Any, Simulator]] = {}
        self.purpose: launches.ForACheckpoint | None = None
        self.given: tuple[str, ...] = ()  # the paths of what the script has given the layers, each with a dot

    def settings(self, anchor: anchors.Anchor) -> dict[str, Any]:
        """In a checkpoint, what the script has decided and the run has not changed stays the script's."""
        if self.purpose is None:
            return {}
        obj = anchor.get()
        is_the_scripts = type(obj) is argparse.Namespace or (
            anchor.path.startswith("module ") and dataclasses.is_dataclass(obj)
        )
        return {
            name: value
            for name, value in anchor.origin.items()
            if is_the_scripts
            or name in self.purpose.unchecked
            or launches.is_named_for_the_launch(name, value)
            or f"{anchor.path}.{name}.".replace("[", ".").startswith(self.given)
        }

    def left(self, obj: Any, own: dict[str, Any]) -> Collection[str]:
        names = {name for name, value in own.items() if _is_a_window(value)}
        if agents.is_multi_agent(obj):
            return names.union(SCRATCH, ["render_mode"])
        if not issubclass(type(obj), gym.Env):
            return names
        names.update(SCRATCH, ["render_mode"], (name for name in own if is_scenery(obj, name)))
        if is_monitor(obj):
            names.update(["results_writer", "t_start"])
        if id(obj) not in self.simulators and (simulator := registry.simulator_of(obj)):
            self.simulators[id(obj)] = obj, simulator
        return names.union(self.simulators[id(obj)][1].parts if id(obj) in self.simulators else ())

    def follows(self, obj: Any, child: Any) -> bool:
        """From a known layer, follows only envs, spaces, code and a simulator's structs.

        Such a layer shares nothing else, and most pools have only known layers.
        """
        return (
            not is_known(obj)
            or issubclass(type(child), gym.Env | gym.Space)
            or object_kinds.kind_of(child) in ("code", *registry.KINDS)
        )


class UsersStack:
    """A stack with the user's objects, noted right after the env is made.

    `holder` is the serial class's object, which the env may refer to.
    """

    def __init__(self, env: gym.Env, holder: Any) -> None:
        self._env, self._rules, self._is_in_the_trainer = env, _Rules(), holder is not None
        stack = list(layers(env))[::-1]
        core = stack[0]
        stack += multi_agent.wrapped_by(vars(core).get("parallel_env" if type(core) is multi_agent.Team else "held"))
        self.layers = stack
        self._has_drawn = any(getattr(layer, "__dict__", {}).get(name) for layer in stack for name in _AFTER_A_RESET)
        self.names = [type(layer).__name__.removeprefix("Patched") for layer in stack]
        roots = self._roots = graphs.labelled(zip(self.names, stack, strict=True))
        self.graph = graphs.Graph(roots, self._rules, {} if holder is None else {"the vector env": holder})
        # Texts are left out, since they are often paths that differ from run to run.
        spec = None if hasattr(type(stack[0]), SAVE) else vars(stack[0]).get("spec")
        given = sorted((getattr(spec, "kwargs", None) or vars(stack[-1]).get("_ezpickle_kwargs", {})).items())
        self._arguments = ", ".join(f"{name}={value}" for name, value in given if isinstance(value, int | float))

    @functools.cached_property
    def may_vary(self) -> bool:
        """Whether its classes may have drawn anything at random while the env was made."""
        return self._has_drawn or chance.may_vary(map(type, self.layers))

    def save(self, checks: bool, purpose: launches.ForACheckpoint | None) -> SavedEnv:
        """The stack's keys of a snapshot, with its graph pickled. Raises Unsaveable."""
        is_whole, self._rules.purpose = bool(purpose and purpose.may_vary), purpose
        if purpose and not purpose.arguments_may_vary:
            each = ((label, launches.stored_as_given(type(layer))) for label, layer in self._roots.items())
            self._rules.given = tuple(f"{label}.{name}." for label, names in each for name in names)
        hidden = [(core, simulator.save(checks)) for core, simulator in self._rules.simulators.values()]
        extras = {"simulators": hidden, "streams": streams.save()}
        try:
            self.graph.save(file := io.BytesIO(), extras, as_made=is_whole or self.may_vary)
        finally:
            self._rules.purpose, self._rules.given = None, ()
        kwargs = {"layers": self.names, "envring.complete": True} | ({} if purpose else {"arguments": self._arguments})
        return {"state": {}, "parameters": {}, "kwargs": kwargs, "pickle": file.getvalue()}

    def try_reading(self, pickled: bytes) -> None:
        """Reads what save() has just given, and calls the user's own methods with it. Nothing else changes."""
        self.graph.read(io.BytesIO(pickled)).restore(["self-saving"])

    def load(self, saved: SavedEnv) -> None:
        """Raises ValueError for the state of another env, and whatever the user's classes raise."""
        for name, ours in (("layers", self.names), ("arguments", self._arguments)):
            if saved["kwargs"].get(name, ours) != ours:
                raise ValueError(f"the saved env has the {name} {saved['kwargs'][name]!r}, and this one {ours!r}")
        reading = self.graph.read(io.BytesIO(saved["pickle"]))
        for core, state in reading.extras["simulators"]:
            if id(core) not in self._rules.simulators:
                raise ValueError(f"the saved {type(core).__name__} has no counterpart here")
            self._rules.simulators[id(core)][1].load(state)
        reading.restore()
        named_state.count_as_checked(self._env)
        if self._is_in_the_trainer:
            streams.load(reading.extras["streams"], chance.sources_of(reading.met))
        else:
            streams.load(reading.extras["streams"])

"""Saves a stack of known layers with no pickle: their named state, and whatever else was changed."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import catalogue, core_states, cores, direct, fusing, plain, states, wrappers
from envring._envs.calls import layers
from envring._envs.recognition import StaysInPython
from envring._envs.saving import physics, simulators
from envring._envs.saving.edits import Baseline
from envring._envs.saving.layers import SCRATCH, is_known, is_scenery
from envring._envs.trials import bits

_CORE_STATE = ("_np_random", "_np_random_seed", "state", "last_u")
_DRAWN = {"ReacherEnv": ("goal",), "PusherEnv": ("goal_pos", "cylinder_pos", "init_qpos")}


class _Ignored:
    """The names of a layer's attributes that are saved in another way, or have no bearing on a step."""

    def __init__(self, layer: Any, parts: tuple[str, ...]) -> None:
        self._layer, self._names = layer, {*SCRATCH, *parts, *(catalogue.changing(layer) & vars(layer).keys())}
        if known := wrappers.known(layer):
            self._names.update(path.partition(".")[0] for path in known.state)
        else:
            self._names.update(_CORE_STATE, _DRAWN.get(type(layer).__name__, ()))
            self._names.update(entry.state if (entry := direct.known(layer)) else ())

    def __contains__(self, name: object) -> bool:
        return name in self._names or is_scenery(self._layer, name)


class KnownStack:
    """A stack of known layers, noted right after the env is made.

    `earlier` is the KnownStack of the same env, from before it got other wrappers.
    """

    def __init__(self, env: gym.Env, earlier: "KnownStack | None") -> None:
        self._env, self._layers = env, list(layers(env))[::-1]
        self._core: Any = self._layers[0]
        core = self._core
        self._journal = simulators.journal_of(core)
        kept = dict(zip(map(id, earlier._layers), earlier._baselines, strict=True)) if earlier else {}
        self._baselines: list[Baseline | None] = [kept.get(id(one)) or self._baseline(one) for one in self._layers]
        self._original: physics.Original | None = None
        if cores.is_mujoco(core) and is_known(core):
            self._original = (
                earlier._original if earlier and id(core) in kept else physics.Original.of(vars(core)["model"])
            )

    def _baseline(self, layer: Any) -> Baseline | None:
        parts = self._journal.parts if self._journal and layer is self._core else ()
        return Baseline(layer, _Ignored(layer, parts)) if is_known(layer) else None

    def _edits(self) -> states.Edits:
        each = (baseline.edits() if baseline else {} for baseline in self._baselines)
        return {(height, name): value for height, edits in enumerate(each) for name, value in edits.items()}

    def _set_edits(self, edits: states.Edits) -> None:
        if any(height not in range(len(self._layers)) for height, _ in edits):
            raise ValueError("the saved env has other wrappers")
        for height, baseline in enumerate(self._baselines):
            if baseline:
                baseline.set_edits({name: value for (at, name), value in edits.items() if at == height})

    def _physics(self, original: physics.Original, parameters: dict[str, Any]) -> dict[str, Any]:
        """The "physics" entry of a snapshot, or nothing if the parameters explain every change."""
        changes, inputs = original.changes_in(self._core.model), original.inputs_in(self._core.data)
        if changes:
            expected = copy.copy(original.model)
            core_states.apply_physics(expected, parameters)
            if bits(original.changes_in(expected)) == bits(changes) and not inputs:
                return {}
        if any(_is_an_index(name, value) for name, value in changes.items()):
            raise StaysInPython("its model's structure was changed")
        return {"physics": {"model": changes, "data": inputs}} if changes or inputs else {}

    def save(self, rows: dict[str, Any], checks: bool) -> dict[str, Any] | None:
        """The env's dict of a snapshot, or None if the stack has anything of the user's."""
        if None in self._baselines or fusing.why_not_known(self._env):
            return None
        try:
            saved = {**states.save(self._env, rows), "edits": states.encode_edits(self._edits())}
            if self._original:
                saved["state"] |= self._original.identity
                saved |= self._physics(self._original, saved["parameters"])
            if self._journal:
                saved["state"]["journal"] = plain.encode(self._journal.save(checks))
        except (StaysInPython, plain.NotPlain):
            return None
        return saved

    def load(self, saved: dict[str, Any]) -> None:
        """Loads the env's dict. If this raises ValueError or TypeError, a part may have been loaded."""
        if None in self._baselines:
            raise ValueError("the saved env has other wrappers")
        if "edits" in saved:
            self._set_edits(states.edits_in(saved))
        if self._journal:
            self._journal.load(plain.decode(saved["state"]["journal"]))
        if not self._original:
            return states.load(self._env, saved)
        self._original.check(saved["state"])
        written = saved.get("physics", {"model": {}, "data": {}})
        if any(_is_an_index(name, self._original.field(name)) for name in written["model"]):
            raise ValueError("the saved MuJoCo model is corrupted")
        self._original.set_changes(self._core.model, written["model"])
        states.load(self._env, saved)
        self._original.set_inputs(self._core.data, written["data"])


def _is_an_index(name: str, value: Any) -> bool:
    """Whether a field of the model may be an index.

    A wrong index could make MuJoCo write outside its memory, so only a snapshot with pickles may hold one.
    """
    return np.asarray(value).dtype.kind != "f" and not name.startswith("opt.")

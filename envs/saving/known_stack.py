"""Saves a stack of known layers with no pickle: their named state, and whatever else was changed."""

from typing import Any

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.families.family import CoreSaver
from envring._envs.saving import named_state, plain
from envring._envs.saving.edits import Baseline
from envring._envs.saving.format import SavedEnv
from envring._envs.saving.journals import Journal
from envring._envs.saving.layers import SCRATCH, is_known, is_scenery, state_names
from envring._envs.stack import fusing
from envring._envs.stack.layers import layers
from envring._envs.stack.recognition import StaysInPython


class _Ignored:
    """The names of a layer's attributes that are saved in another way, or have no bearing on a step."""

    def __init__(self, layer: Any, parts: tuple[str, ...]) -> None:
        self._layer, self._names = layer, {*SCRATCH, *parts, *state_names(layer)}

    def __contains__(self, name: object) -> bool:
        return name in self._names or is_scenery(self._layer, name)


class KnownStack:
    """A stack of known layers, noted right after the env is made.

    `earlier` is the KnownStack of the same env, from before it got other wrappers.
    """

    def __init__(self, env: gym.Env, earlier: "KnownStack | None") -> None:
        self._env, self._layers = env, list(layers(env))[::-1]
        self._core: Any = self._layers[0]
        simulator = registry.simulator_of(self._core)
        self._journal = simulator if isinstance(simulator, Journal) else None
        kept = dict(zip(map(id, earlier._layers), earlier._baselines, strict=True)) if earlier else {}
        self._baselines: list[Baseline | None] = [kept.get(id(one)) or self._baseline(one) for one in self._layers]
        family = registry.family_of(self._core)
        self._saver: CoreSaver | None = earlier._saver if earlier and id(self._core) in kept else None
        if family and not self._saver:
            self._saver = family.saver_of(self._core)

    def _baseline(self, layer: Any) -> Baseline | None:
        parts = self._journal.parts if self._journal and layer is self._core else ()
        return Baseline(layer, _Ignored(layer, parts)) if is_known(layer) else None

    def _edits(self) -> named_state.Edits:
        each = (baseline.edits() if baseline else {} for baseline in self._baselines)
        return {(height, name): value for height, edits in enumerate(each) for name, value in edits.items()}

    def _set_edits(self, edits: named_state.Edits) -> None:
        if any(height not in range(len(self._layers)) for height, _ in edits):
            raise ValueError("the saved env has other wrappers")
        for height, baseline in enumerate(self._baselines):
            if baseline:
                baseline.set_edits({name: value for (at, name), value in edits.items() if at == height})

    def save(self, rows: SavedEnv, checks: bool) -> SavedEnv | None:
        """The env's dict of a snapshot, or None if the stack has anything of the user's."""
        if self._saver is None or None in self._baselines or fusing.why_not_known(self._env):
            return None
        try:
            saved = named_state.save(self._env, rows, self._saver.save())
            saved["edits"] = named_state.encode_edits(self._edits())
            if self._journal:
                saved["state"]["journal"] = plain.encode(self._journal.save(checks))
        except (StaysInPython, plain.NotPlain):
            return None
        return saved

    def load(self, saved: SavedEnv) -> None:
        """Loads the env's dict. If this raises ValueError or TypeError, a part may have been loaded."""
        if self._saver is None or None in self._baselines:
            raise ValueError("the saved env has other wrappers")
        if "edits" in saved:
            self._set_edits(named_state.edits_in(saved))
        if self._journal:
            self._journal.load(plain.decode(saved["state"]["journal"]))
        self._saver.load(saved)
        named_state.load(self._env, saved)

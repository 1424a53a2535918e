"""Recognises ale-py's env. ALE is under the GPL, so its layer calls only its Python methods."""

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from envring._envs.families.atari import wrappers
from envring._envs.families.atari.journal import AtariJournal
from envring._envs.families.family import CoreSaver, Family
from envring._envs.saving.format import Fields
from envring._envs.saving.kind import is_a
from envring._envs.stack.recognition import Plan, Specimen, StaysInPython, watched


def _prepare_env(core: Any, plan: Plan) -> None:
    ale, kind = watched(core, "ale", plan), watched(core, "_obs_type", plan)
    if type(ale) is not sys.modules["ale_py"].ALEInterface or kind not in ("rgb", "grayscale", "ram"):
        raise StaysInPython("AtariEnv's `ale` or its type of observation has been replaced")
    sound, continuous = (bool(watched(core, name, plan)) for name in ("sound_obs", "continuous"))
    watched(core, "_game", plan)
    plan.settings.update(ale=ale, ram=kind == "ram", grey=kind == "grayscale", sound=sound, continuous=continuous)
    plan.variety = (kind, sound, continuous)


def _specimens(core: Any) -> Iterator[Specimen]:
    """The envs for the check.

    They share one emulator and are not seeded, since a new emulator or a seed loads a ROM for a fifth of a second.
    """
    new = functools.partial(
        core.__class__, core._game, obs_type=core._obs_type, sound_obs=core.sound_obs, continuous=core.continuous,
        frameskip=(1, 3), repeat_action_probability=0.0,
    )  # fmt: skip
    if core.sound_obs:  # a saved state leaves the sound out
        yield Specimen(new, steps=12, only_float32=True)
        return
    model = new()
    start = model.ale.cloneState(include_rng=True)

    def make() -> Any:
        env = object.__new__(type(model))
        vars(env).update(vars(model), _np_random=np.random.default_rng(0))
        env.ale.restoreState(start)
        return env

    yield Specimen(make, steps=12, seed=None, only_float32=True)


class _Saver(CoreSaver):
    def _settings(self) -> Fields:
        ale = self._core.ale
        return super()._settings() | {
            "repeat_action_probability": ale.getFloat("repeat_action_probability"),
            "max_num_frames_per_episode": ale.getInt("max_num_frames_per_episode"),
            "actions": [action.value for action in self._core._action_set],
        }


class Atari(Family):
    classes: ClassVar = {"ale_py.env.AtariEnv": "Atari"}
    modules = ("ale_py.env", "stable_baselines3.common.atari_wrappers")
    libraries = ("ale_py", "cv2")
    wrappers = wrappers.KNOWN
    journals: ClassVar = {"ale_py.env.AtariEnv": AtariJournal}

    def prepare(self, core: Any, plan: Plan) -> None:
        _prepare_env(core, plan)

    def specimens(self, core: Any) -> Iterable[Specimen]:
        return _specimens(core)

    def name_of(self, core: Any) -> str:
        return f"{type(core).__name__} {core._game}"

    def saver_of(self, core: Any) -> CoreSaver:
        return _Saver(self, core)

    def is_scenery(self, layer: Any, name: str) -> bool:
        return False

    def hand_over(self, core: Any) -> Any:
        """The emulator has a random stream of its own, which comes only with all its state."""
        return core.ale.cloneState(include_rng=True) if is_a(core, "ale_py.env", "AtariEnv") else None

    def take_over(self, core: Any, handed: Any) -> None:
        core.ale.restoreState(handed)

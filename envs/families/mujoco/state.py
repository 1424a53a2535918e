"""The state and the parameters of a MuJoCo env, read from and stored into its model and its data."""

import copy
import sys
from typing import Any

import numpy as np
from envring._envs.families.built_in import BuiltInFamily, BuiltInSaver
from envring._envs.families.family import Parameters
from envring._envs.families.mujoco import offsets, physics
from envring._envs.saving.format import MOST_FRAMES, Fields, SavedEnv, check_frames, field
from envring._envs.stack.recognition import StaysInPython, bits
from envring._stack import SingleEnv

_DRAWN = ("goal", "cylinder_pos")  # the resets of Reacher and Pusher draw these
_START = ("qpos", "qvel", "act", "qacc_warmstart")  # after the sub-steps and the time, as in robot.h
# The least value of each parameter, as in Robot::parameters().
_LEAST = {"body_mass": 1e-15, "body_inertia": 0, "geom_friction": 0, "gravity": -np.inf}


class ModelParameters(Parameters):
    def __init__(self, model: Any) -> None:
        self._model = model

    def _array(self, name: str) -> np.ndarray:
        return getattr(self._model.opt if name == "gravity" else self._model, name)

    def values(self) -> Fields:
        return {name: self._array(name).flatten() for name in _LEAST}

    def check(self, values: Fields) -> None:
        super().check({name: value for name, value in values.items() if name not in _LEAST})
        for name, value in values.items():
            old, new, least = self._array(name).ravel(), np.ravel(value), _LEAST[name]
            if new.shape != old.shape or new.dtype.kind not in "biuf":
                raise ValueError(f"{name!r} must be {old.size} numbers")
            for place in np.flatnonzero((new != old) & ~(np.isfinite(new) & (new >= least))):
                bound = f" and at least {least}" * bool(np.isfinite(least))
                raise ValueError(f"{name!r} must be finite{bound}, and element {place} is {new[place]}")

    def apply(self, values: Fields) -> None:
        changed = {name for name, value in values.items() if not np.array_equal(self._array(name).ravel(), value)}
        for name in changed:
            self._array(name).flat[:] = values[name]
        if changed & {"body_mass", "body_inertia"}:
            mujoco = sys.modules["mujoco"]
            mujoco.mj_setConst(self._model, mujoco.MjData(self._model))


def load_drawn(core: Any, saved: Fields) -> None:
    vars(core).update({name: field(saved, name, 2).copy() for name in _DRAWN if name in saved})
    if "cylinder_pos" in saved:  # Pusher's reset also leaves it in init_qpos
        core.goal_pos = np.zeros(2, int)
        core.init_qpos = np.concatenate([core.init_qpos[:-4], core.cylinder_pos, core.goal_pos])


def load(core: Any, saved: Fields) -> None:
    load_drawn(core, saved)
    mujoco, model, data = sys.modules["mujoco"], core.model, core.data
    sizes = [getattr(data, name).size for name in _START]
    start = field(saved, "start", 2 + sum(sizes)) if "start" in saved else np.zeros(1)
    repeats = start[0] == core.frame_skip
    names = offsets.STATE + offsets.POSES + (offsets.OUTPUTS if start[1:].size and not repeats else ())
    arrays = {name: field(saved, name, getattr(data, name).size) for name in names}

    def store(time: float, values: dict[str, np.ndarray]) -> None:
        data.time = time
        for name, value in values.items():
            getattr(data, name).flat = value

    time = field(saved, "time", 1)[0]
    # The rest of mjData, such as contacts and sensors, follows from the last step or else from the state.
    mujoco.mj_resetData(model, data)
    store(time, arrays)
    if repeats:
        store(start[1], dict(zip(_START, np.split(start[2:], np.cumsum(sizes)), strict=False)))
        mujoco.mj_step(model, data, core.frame_skip)
        mujoco.mj_rnePostConstraint(model, data)
    else:
        mujoco.mj_forward(model, data)
    store(time, arrays)


def _is_an_index(name: str, value: Any) -> bool:
    """Whether a field of the model may be an index.

    A wrong index could make MuJoCo write outside its memory, so only a snapshot with pickles may hold one.
    """
    return np.asarray(value).dtype.kind != "f" and not name.startswith("opt.")


class Saver(BuiltInSaver):
    def __init__(self, family: BuiltInFamily, core: Any) -> None:
        super().__init__(family, core)
        self._original = physics.Original.of(core.model)

    def _save_state(self, env: SingleEnv) -> Fields:
        saved, own = env.save(), vars(self._core)
        drawn = {name: np.array(own[name], np.float64) for name in _DRAWN if name in saved and name in own}
        return saved | drawn | self._original.identity

    def save(self) -> SavedEnv:
        """Adds "physics", unless the parameters explain every change."""
        if self._core.frame_skip > MOST_FRAMES:
            raise StaysInPython("its steps are too long to repeat")
        saved, original = super().save(), self._original
        changes, inputs = original.changes_in(self._core.model), original.inputs_in(self._core.data)
        if changes and not inputs:
            ModelParameters(expected := copy.copy(original.model)).apply(saved["parameters"])
            changes = {} if bits(original.changes_in(expected)) == bits(changes) else changes
        if any(_is_an_index(name, value) for name, value in changes.items()):
            raise StaysInPython("its model's structure was changed")
        if changes or inputs:
            saved["physics"] = {"model": changes, "data": inputs}
        return saved

    def load(self, saved: SavedEnv) -> None:
        core, original = self._core, self._original
        original.check(saved["state"])
        check_frames(core.frame_skip)
        written: Any = saved.get("physics", {"model": {}, "data": {}})
        if any(_is_an_index(name, original.field(name)) for name in written["model"]):
            raise ValueError("the saved MuJoCo model is corrupted")
        original.set_changes(core.model, written["model"])
        self._load_parameters(saved)
        load(core, saved["state"])
        original.set_inputs(core.data, written["data"])

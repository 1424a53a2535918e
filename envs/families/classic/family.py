"""Recognises Gymnasium's classic-control envs, and moves their state between attributes and built-in envs."""

import copy
import functools
from typing import Any, ClassVar

import numpy as np
from envring._envs.chunks.later import DrawLater, Later, is_from
from envring._envs.families.built_in import BuiltInFamily, BuiltInSaver, NativeParameters
from envring._envs.families.family import CoreSaver, Parameters, Returned
from envring._envs.saving.format import Fields, SavedEnv
from envring._envs.stack.recognition import StaysInPython, full_name
from envring._stack import SingleEnv

_PACKAGE = "gymnasium.envs.classic_control."
_IDS = {
    f"{_PACKAGE}acrobot.AcrobotEnv": "Acrobot-v1",
    f"{_PACKAGE}cartpole.CartPoleEnv": "CartPole-v1",
    f"{_PACKAGE}continuous_mountain_car.Continuous_MountainCarEnv": "MountainCarContinuous-v0",
    f"{_PACKAGE}mountain_car.MountainCarEnv": "MountainCar-v0",
    f"{_PACKAGE}pendulum.PendulumEnv": "Pendulum-v1",
}
_MOMENTS = ("total_mass", "polemass_length")  # CartPole derives these from its masses


def _save(core: Any, env: SingleEnv) -> Fields:
    """The env's "state". Raises StaysInPython if the native env would compute differently with these values."""
    saved, env_id = env.save(), _IDS[full_name(type(core))]
    given = vars(core).get("state")
    if given is not None:
        state, continuous = np.asarray(given), env_id == "MountainCarContinuous-v0"
        single = state.dtype == np.float32 and (continuous or env_id == "Acrobot-v1")
        loose = isinstance(given, list | tuple) and not continuous and env_id != "Pendulum-v1"
        fits = type(given) is np.ndarray or (loose and all(isinstance(one, float | int) for one in given))
        if not (fits and state.shape == saved["state"].shape and (single or state.dtype == np.float64)):
            raise StaysInPython("its `state` is not an array of the usual type and shape")
        saved["state"] = state.astype(np.float64)
        flags = {"is_float32": single, "is_tuple": isinstance(given, tuple)}
        saved.update({name: np.bool_(flag) for name, flag in flags.items() if name in saved})
    if "has_fallen" in saved:
        saved["has_fallen"] = np.bool_(core.steps_beyond_terminated is not None)
    if (torque := vars(core).get("last_u")) is not None:
        saved.update(last_u=np.float64(torque), has_last_u=np.True_, is_float32_u=np.bool_(type(torque) is np.float32))
    return saved


def _load(core: Any, saved: Fields) -> None:
    core.state = saved["state"].astype(np.float32 if saved.get("is_float32") else np.float64)
    if saved.get("is_tuple"):
        core.state = (core.state[0], core.state[1] or 0)
    if "has_fallen" in saved:
        core.steps_beyond_terminated = 0 if saved["has_fallen"] else None
        vars(core).update({name: float(saved[name]) for name in _MOMENTS if vars(core)[name] != saved[name]})
    if "last_u" in saved:
        torque = np.float32(saved["last_u"]) if saved.get("is_float32_u") else saved["last_u"]
        core.last_u = torque if saved["has_last_u"] else None


def _draw_later(core: Any, keeps: bool) -> Later:
    if keeps:
        core = copy.copy(core)
        core.state = copy.copy(core.state)
    return core.render


class _Parameters(NativeParameters):
    def __init__(self, env: SingleEnv, core: Any) -> None:
        super().__init__(env)
        self._core = core

    def apply(self, values: Fields) -> None:
        _apply(self._core, values)


def _apply(core: Any, values: Fields) -> None:
    numbers = {name: np.asarray(value, np.float64).item() for name, value in values.items()}
    changed = {name: number for name, number in numbers.items() if getattr(core, name) != number}
    vars(core).update(changed)
    if changed.keys() & {"masscart", "masspole"}:
        core.total_mass, core.polemass_length = core.masspole + core.masscart, core.masspole * core.length


class _Saver(BuiltInSaver):
    def _save_state(self, env: SingleEnv) -> Fields:
        return _save(self._core, env)

    def load(self, saved: SavedEnv) -> None:
        self._family.native_env(self._core).load(saved["state"])  # which checks it
        self._load_parameters(saved)
        _load(self._core, saved["state"])


class Classic(BuiltInFamily):
    classes: ClassVar = {name: env_id.partition("-")[0] for name, env_id in _IDS.items()}
    modules = (_PACKAGE,)
    libraries = ("pygame",)
    variables = ("SDL_VIDEODRIVER",)
    derived = _MOMENTS

    def layer_of(self, core: Any) -> str:
        return self.classes[full_name(type(core))]

    def name_of(self, core: Any) -> str:
        return _IDS[full_name(type(core))]

    def state_names(self, core: Any) -> tuple[str, ...]:
        return "state", "last_u", "steps_beyond_terminated"

    def saver_of(self, core: Any) -> CoreSaver:
        return _Saver(self, core)

    def parameters_of(self, core: Any) -> Parameters:
        return _Parameters(self.native_env(core), core)

    def state_to_lend(self, core: Any) -> Fields:
        if vars(core).get("state") is None or vars(core).get("steps_beyond_terminated") is not None:
            raise StaysInPython("it needs a reset", False)
        return _save(core, self.native_env(core))

    def take_back(self, core: Any, returned: Returned, was_made_since: bool) -> None:
        if was_made_since:
            _apply(core, returned["saved"]["parameters"])
        _load(core, returned["saved"]["state"])

    def draw_later(self, core: Any, keeps: bool) -> DrawLater | None:
        is_stock = full_name(type(core)) in _IDS and is_from(core, "render", full_name(type(core)))
        return functools.partial(_draw_later, core) if is_stock else None

"""The "state" and the "parameters" of proto/snapshot.h, read from and stored into a Python env's attributes."""

import functools
import sys
from typing import Any

import numpy as np
from envring._envs import catalogue, cores, direct, mujoco_table, plain, teams, toy_text
from envring._envs.plugin_env import PluginEnv
from envring._envs.recognition import StaysInPython
from envring._shared.programs import BUILT_IN_ENVS
from envring._stack import Solo

_LIST, _CHECK, _APPLY = range(3)  # as in envring/env.h
_MOMENTS = ("total_mass", "polemass_length")  # CartPole derives these from its masses
_DRAWN = ("goal", "cylinder_pos")  # the resets of Reacher and Pusher draw these
_START = ("qpos", "qvel", "act", "qacc_warmstart")  # after the sub-steps and the time, as in envs/mujoco/robot.h


def field(saved: dict[str, Any], name: str, size: int, dtype: Any = np.float64) -> np.ndarray:
    """A saved field as a flat array. Raises ValueError if its size or dtype is wrong."""
    value = np.ravel(saved.get(name, ()))
    if value.size != size or value.dtype != dtype:
        raise ValueError(f"the saved {name!r} does not fit this env")
    return value


class CoreState:
    """The state of a classic-control env, and the base for other envs.

    Each object is for one use. Bad values raise ValueError.
    """

    def __init__(self, core: Any) -> None:
        self._core, self.id = core, id_of(core)

    @functools.cached_property
    def _solo(self) -> Solo:
        return Solo(f"{BUILT_IN_ENVS}:{self.id}", cores.as_kwargs(cores.settings_of(self._core)))

    def kwargs(self) -> dict[str, Any]:
        """The kwargs that tell this env from another. Parameters are not among them."""
        solo = self._solo
        varying = (*solo.parameters(_LIST, {}), *_MOMENTS)
        settings = {name: value for name, value in solo.describe()["settings"].items() if name not in varying}
        return {**settings, "envring.complete": True}

    def parameters(self) -> dict[str, Any]:
        return self._solo.parameters(_LIST, {})

    def check_parameters(self, values: dict[str, Any]) -> None:
        self._solo.parameters(_CHECK, values)

    def check(self, saved: dict[str, Any]) -> None:
        """Checks an env's whole dict of a snapshot."""
        self.check_parameters(saved["parameters"])
        if type(self) is CoreState:  # the subclasses check as they load
            self._solo.load(saved["state"])

    def apply_parameters(self, values: dict[str, Any]) -> None:
        core = self._core
        numbers = {name: np.asarray(value, np.float64).item() for name, value in values.items()}
        changed = {name: number for name, number in numbers.items() if getattr(core, name) != number}
        vars(core).update(changed)
        if changed.keys() & {"masscart", "masspole"}:
            core.total_mass, core.polemass_length = core.masspole + core.masscart, core.masspole * core.length

    def save(self) -> dict[str, Any]:
        """The env's "state". Raises StaysInPython if the native env would compute differently with these values."""
        core, saved = self._core, self._solo.save()
        given = vars(core).get("state")
        if given is not None:
            state, continuous = np.asarray(given), self.id == "MountainCarContinuous-v0"
            single = state.dtype == np.float32 and (continuous or self.id == "Acrobot-v1")
            loose = isinstance(given, list | tuple) and not continuous and self.id != "Pendulum-v1"
            fits = type(given) is np.ndarray or (loose and all(isinstance(one, float | int) for one in given))
            if not (fits and state.shape == saved["state"].shape and (single or state.dtype == np.float64)):
                raise StaysInPython("its `state` is not an array of the usual type and shape")
            saved["state"] = state.astype(np.float64)
            flags = {"is_float32": single, "is_tuple": isinstance(given, tuple)}
            saved.update({name: np.bool_(flag) for name, flag in flags.items() if name in saved})
        if "has_fallen" in saved:
            saved["has_fallen"] = np.bool_(core.steps_beyond_terminated is not None)
        if (torque := vars(core).get("last_u")) is not None:
            saved.update(
                last_u=np.float64(torque), has_last_u=np.True_, is_float32_u=np.bool_(type(torque) is np.float32)
            )
        return saved

    def load(self, saved: dict[str, Any]) -> None:
        core = self._core
        core.state = saved["state"].astype(np.float32 if saved.get("is_float32") else np.float64)
        if saved.get("is_tuple"):
            core.state = (core.state[0], core.state[1] or 0)
        if "has_fallen" in saved:
            core.steps_beyond_terminated = 0 if saved["has_fallen"] else None
            vars(core).update({name: float(saved[name]) for name in _MOMENTS if vars(core)[name] != saved[name]})
        if "last_u" in saved:
            torque = np.float32(saved["last_u"]) if saved.get("is_float32_u") else saved["last_u"]
            core.last_u = torque if saved["has_last_u"] else None


def _array(model: Any, name: str) -> np.ndarray:
    return getattr(model.opt if name == "gravity" else model, name)


def differing_physics(model: Any, parameters: dict[str, Any]) -> list[str]:
    return [name for name, value in parameters.items() if not np.array_equal(_array(model, name).ravel(), value)]


def apply_physics(model: Any, parameters: dict[str, Any]) -> None:
    changed, mujoco = differing_physics(model, parameters), sys.modules["mujoco"]
    for name in changed:
        _array(model, name).flat[:] = parameters[name]
    if {"body_mass", "body_inertia"} & set(changed):
        mujoco.mj_setConst(model, mujoco.MjData(model))


class _MujocoState(CoreState):
    def __init__(self, core: Any) -> None:
        super().__init__(core)
        self._mujoco = sys.modules["mujoco"]

    @functools.cached_property
    def _solo(self) -> Solo:
        model, data = self._core.model, self._core.data
        kwargs = cores.as_kwargs(cores.settings_of(self._core)) | mujoco_table.kwargs_for(model, data)
        return Solo(f"{BUILT_IN_ENVS}:{self.id}", kwargs, model._address, data._address)

    def apply_parameters(self, values: dict[str, Any]) -> None:
        apply_physics(self._core.model, values)

    def save(self) -> dict[str, Any]:
        saved, own = self._solo.save(), vars(self._core)
        return saved | {name: np.array(own[name], np.float64) for name in _DRAWN if name in saved and name in own}

    def _load_drawn(self, saved: dict[str, Any]) -> None:
        core = self._core
        vars(core).update({name: field(saved, name, 2).copy() for name in _DRAWN if name in saved})
        if "cylinder_pos" in saved:  # Pusher's reset also leaves it in init_qpos
            core.goal_pos = np.zeros(2, int)
            core.init_qpos = np.concatenate([core.init_qpos[:-4], core.cylinder_pos, core.goal_pos])

    def load(self, saved: dict[str, Any]) -> None:
        self._load_drawn(saved)
        mujoco, model, data = self._mujoco, self._core.model, self._core.data
        sizes = [getattr(data, name).size for name in _START]
        start = field(saved, "start", 2 + sum(sizes)) if "start" in saved else np.zeros(1)
        repeats = start[0] == self._core.frame_skip
        names = (
            mujoco_table.STATE + mujoco_table.POSES + (mujoco_table.OUTPUTS if start[1:].size and not repeats else ())
        )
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
            mujoco.mj_step(model, data, self._core.frame_skip)
            mujoco.mj_rnePostConstraint(model, data)
        else:
            mujoco.mj_forward(model, data)
        store(time, arrays)


class _PluginState(CoreState):
    @functools.cached_property
    def _solo(self) -> Solo:
        return self._core.solo

    def kwargs(self) -> dict[str, Any]:
        return self._core.settings

    def apply_parameters(self, values: dict[str, Any]) -> None:
        self._solo.parameters(_APPLY, values)

    def save(self) -> dict[str, Any]:
        return self._solo.save()

    def load(self, saved: dict[str, Any]) -> None:
        self._solo.load(saved)


class _TableState(CoreState):
    @functools.cached_property
    def _solo(self) -> Solo:
        return Solo(f"{BUILT_IN_ENVS}:{self.id}", toy_text.table_of(self._core))

    def kwargs(self) -> dict[str, Any]:
        fickle = vars(self._core).get("fickle_passenger") and vars(self._core).get("fickle_probability", True)
        kwargs = super().kwargs()
        return kwargs | ({"table": f"{kwargs['table']}, fickle: {fickle}"} if fickle else {})

    def save(self) -> dict[str, Any]:
        return toy_text.save(self._core)

    def load(self, saved: dict[str, Any]) -> None:
        toy_text.load(self._core, *(int(field(saved, name, 1, np.int64)[0]) for name in ("s", "lastaction")))


class _DirectState(CoreState):
    """The state of an env with no plug-in: Atari, Box2D and Blackjack. A journal has what their simulators hold."""

    def __init__(self, core: Any) -> None:
        super().__init__(core)
        self._names = entry.state if (entry := direct.known(core)) else ()

    def kwargs(self) -> dict[str, Any]:
        settings = cores.as_kwargs(
            {
                name: value
                for name, value in cores.settings_of(self._core).items()
                if name not in self._names and not isinstance(value, list)
            }
        )
        if (ale := vars(self._core).get("ale")) is not None:
            settings["repeat_action_probability"] = ale.getFloat("repeat_action_probability")
            settings["max_num_frames_per_episode"] = ale.getInt("max_num_frames_per_episode")
            settings["actions"] = [action.value for action in self._core._action_set]
        return {name: str(value) for name, value in settings.items()} | {"envring.complete": True}

    def parameters(self) -> dict[str, Any]:
        return {}

    def check_parameters(self, values: dict[str, Any]) -> None:
        for name in values:
            raise ValueError(f"it has no parameter called {name!r}")

    def save(self) -> dict[str, Any]:
        return {name: plain.encode(vars(self._core).get(name, ...)) for name in self._names}

    def load(self, saved: dict[str, Any]) -> None:
        for name in self._names:
            set_or_drop(self._core, name, plain.decode(saved[name]))


def set_or_drop(layer: Any, name: str, value: Any) -> None:
    """Sets an attribute, or deletes it if `value` is `...`."""
    if value is ...:
        vars(layer).pop(name, None)
    else:
        vars(layer)[name] = value


def id_of(core: Any) -> str:
    if type(core) is PluginEnv:
        return core.path
    if type(core) is teams.Team:
        return core.spec.id  # type: ignore[union-attr]
    game = vars(core).get("_game") if direct.known(core) else None
    return catalogue.native_id(core) or type(core).__name__ + (f" {game}" if game else "")


def of(core: Any) -> CoreState:
    if direct.known(core):
        return (_TableState if catalogue.native_id(core) else _DirectState)(core)
    return (_PluginState if type(core) is PluginEnv else _MujocoState if cores.is_mujoco(core) else CoreState)(core)

"""What the families whose envs are plug-ins of envs/built_in.h have in common."""

import ctypes
import functools
import hashlib
from collections.abc import Iterable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from envring._envs.families.family import CoreSaver, Family, Parameters, Recipe, as_kwargs
from envring._envs.saving.format import Fields, SavedEnv
from envring._envs.stack import copies, parity_check
from envring._envs.stack.recognition import Plan, Specimen, StaysInPython, bits, follow
from envring._shared.programs import BUILT_IN_ENVS
from envring._stack import SingleEnv

_LIST, _CHECK, _APPLY = range(3)  # as in envring/env.h


@functools.cache
def ids() -> frozenset[str]:
    listed = ctypes.CDLL(BUILT_IN_ENVS).envring_built_in_ids
    listed.restype = ctypes.c_char_p
    return frozenset(listed().decode().split())


def path_of(env_id: str) -> str:
    return f"{BUILT_IN_ENVS}:{env_id}"


def _digest(settings: Fields) -> bytes:
    return hashlib.sha256(repr(bits(settings)).encode()).digest()


def _owns_its_memory(value: Any) -> bool:
    """Another process could write to an array that does not."""
    while isinstance(value, np.ndarray) and not value.flags.owndata:
        if not isinstance(value := value.base, np.ndarray):
            return False
    return True


class NativeParameters(Parameters):
    def __init__(self, env: SingleEnv) -> None:
        self._env = env

    def values(self) -> Fields:
        return self._env.parameters(_LIST, {})

    def check(self, values: Fields) -> None:
        self._env.parameters(_CHECK, values)

    def apply(self, values: Fields) -> None:
        self._env.parameters(_APPLY, values)


class BuiltInFamily(Family):
    """A family whose layer steps the built-in env itself, with the Python env's attributes as its kwargs."""

    fixtures: ClassVar[tuple[str, ...]] = ("action_space", "render_mode")  # a step relies on these staying the same
    derived: ClassVar[tuple[str, ...]] = ()  # the settings that follow from parameters

    def layer_of(self, core: Any) -> str:
        raise NotImplementedError

    def simulator_kwargs(self, core: Any) -> Fields:
        """The built-in env's kwargs besides the settings."""
        return {}

    def sizes_of(self, core: Any) -> tuple[int, ...]:
        """What else sets an env apart, so that it needs a check of its own."""
        return ()

    def scratch_copy(self, core: Any) -> Any:
        """A copy that may be reset and stepped without any effect on `core`."""
        return copies.scratch(core)

    def native_env(self, core: Any) -> SingleEnv:
        return SingleEnv(path_of(self.name_of(core)), as_kwargs(self.settings_of(core)) | self.simulator_kwargs(core))

    def _read_by(self, core: Any, method: str, watches: list[Any]) -> Fields:
        """The settings that a method may read."""
        settings, ignored = self.settings_of(core), self.non_settings(core)
        read = [name for name in follow(core, watches, method) if name not in ignored]
        for name in (vars(core).keys() & read) - settings.keys():
            raise StaysInPython(f"the native env cannot take over its attribute {name!r}")
        return {name: settings[name] for name in read if name in settings}

    def plan_for(self, core: Any) -> Plan:
        if core.render_mode == "human":
            raise StaysInPython('render_mode="human" draws during each step', False)
        plan, own, path = Plan(self.layer_of(core), []), vars(core), path_of(self.name_of(core))
        attributes = self._read_by(core, "step", plan.watches)
        if isinstance(space := core.action_space, gym.spaces.Discrete) and space != _choices(path):
            raise StaysInPython(f"{self.name_of(core)}: its action space is not the native env's")
        numbers = [name for name in attributes if name in own and type(own[name]) in (int, float)]
        plan.watches += [(own, name) for name in (*attributes, *self.fixtures) if name in own and name not in numbers]
        plan.settings.update(
            id=path,
            kwargs=as_kwargs(attributes) | self.simulator_kwargs(core),
            numbers=[(name, name.lstrip("_")) for name in numbers],
            sequences=[value for value in attributes.values() if isinstance(value, list | np.ndarray)],
        )
        plan.variety = (_digest(attributes), self.sizes_of(core))
        self.prepare(core, plan)
        return plan

    def specimens(self, core: Any) -> Iterable[Specimen]:
        return [Specimen(lambda: self.scratch_copy(core), steps=60, later_steps=12)]

    def recipe_for(self, core: Any) -> Recipe:
        settings, path = self.settings_of(core), path_of(self.name_of(core))
        if not all(map(_owns_its_memory, settings.values())):
            raise StaysInPython("one of its arrays is in memory that is not its own", False)
        variety = _digest(self._read_by(core, "reset", [])), self.sizes_of(core)
        parity_check.check_built_in(type(core), variety, lambda: self.scratch_copy(core), self.native_env, False)
        return Recipe(path, as_kwargs(settings) | self.simulator_kwargs(core))


@functools.cache
def _choices(path: str) -> gym.Space:
    return gym.spaces.Discrete(int(SingleEnv(path, {}).describe()["action"]["high"][0]) + 1)


def identifying_kwargs(env: SingleEnv, derived: tuple[str, ...] = ()) -> Fields:
    """The "kwargs" of a snapshot, which tell one env from another. Parameters are not among them."""
    varying = (*NativeParameters(env).values(), *derived)
    settings = {name: value for name, value in env.describe()["settings"].items() if name not in varying}
    return {**settings, "envring.complete": True}


class BuiltInSaver(CoreSaver):
    _family: BuiltInFamily

    def _save_state(self, env: SingleEnv) -> Fields:
        raise NotImplementedError

    def save(self) -> SavedEnv:
        env = self._family.native_env(self._core)
        kwargs = identifying_kwargs(env, self._family.derived)
        return {"state": self._save_state(env), "parameters": NativeParameters(env).values(), "kwargs": kwargs}

    def _load_parameters(self, saved: SavedEnv) -> None:
        parameters = self._family.parameters_of(self._core)
        parameters.check(saved["parameters"])
        parameters.apply(saved["parameters"])

"""A plug-in's env under wrappers. It steps in C++ as it is, and keeps its state there."""

from typing import Any

from envring._envs.families.built_in import NativeParameters
from envring._envs.families.family import CoreSaver, Family, Parameters, Simulator
from envring._envs.families.plugin.env import PluginEnv
from envring._envs.saving.format import SavedEnv


class _Saver(CoreSaver):
    def save(self) -> SavedEnv:
        native = self._core.native
        return {"state": native.save(), "parameters": NativeParameters(native).values(), "kwargs": self._core.settings}

    def load(self, saved: Any) -> None:
        parameters = NativeParameters(self._core.native)
        parameters.check(saved["parameters"])
        parameters.apply(saved["parameters"])
        self._core.native.load(saved["state"])


class _InAUsersStack:
    parts: tuple[str, ...] = ("native",)

    def __init__(self, saver: CoreSaver) -> None:
        self._saver = saver

    def save(self, checks: bool) -> dict[str, Any]:
        saved = self._saver.save()
        return {"state": saved["state"], "parameters": saved["parameters"]}

    def load(self, saved: Any) -> None:
        self._saver.load(saved)


class Plugins(Family):
    methods = ()
    modules = (PluginEnv.__module__,)

    def knows(self, core: Any) -> bool:
        return type(core) is PluginEnv

    def name_of(self, core: Any) -> str:
        return core.path

    def saver_of(self, core: Any) -> CoreSaver:
        return _Saver(self, core)

    def parameters_of(self, core: Any) -> Parameters:
        return NativeParameters(core.native)

    def simulator_of(self, core: Any) -> Simulator | None:
        return _InAUsersStack(self.saver_of(core)) if self.knows(core) else None

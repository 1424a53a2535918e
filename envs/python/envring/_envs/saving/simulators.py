"""Finds what saves the state that an env keeps outside Python."""

from typing import Any, Protocol

from envring._envs import core_states
from envring._envs.plugin_env import PluginEnv
from envring._envs.recognition import full_name
from envring._envs.saving import atari_journal, box2d_journal
from envring._envs.saving.journals import Journal

_JOURNALS: dict[str, type[Journal]] = {
    "ale_py.env.AtariEnv": atari_journal.AtariJournal,
    "gymnasium.envs.box2d.bipedal_walker.BipedalWalker": box2d_journal.WalkerJournal,
    "gymnasium.envs.box2d.car_racing.CarRacing": box2d_journal.CarJournal,
    "gymnasium.envs.box2d.lunar_lander.LunarLander": box2d_journal.LanderJournal,
}


class Simulator(Protocol):
    """What saves a simulator's hidden state, with the same interface as a Journal."""

    parts: tuple[str, ...]

    def save(self, checks: bool) -> dict[str, Any]: ...

    def load(self, saved: dict[str, Any]) -> None: ...


class _Plugin:
    parts: tuple[str, ...] = ("solo",)

    def __init__(self, core: PluginEnv) -> None:
        self._state = core_states.of(core)

    def save(self, checks: bool) -> dict[str, Any]:
        return {"state": self._state.save(), "parameters": self._state.parameters()}

    def load(self, saved: dict[str, Any]) -> None:
        self._state.apply_parameters(saved["parameters"])
        self._state.load(saved["state"])


def journal_of(core: Any) -> Journal | None:
    bases = (base for base in type(core).__mro__ if full_name(base) in _JOURNALS)
    return next((_JOURNALS[full_name(base)].of(core, base) for base in bases), None)


def of(core: Any) -> Simulator | None:
    return _Plugin(core) if type(core) is PluginEnv else journal_of(core)

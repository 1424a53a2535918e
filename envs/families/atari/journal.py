"""ALE's own state leaves out the screen and the action that may stick. Replaying the last steps gives both."""

import sys
from typing import Any

from envring._envs.saving.journals import Journal
from envring._shared import errors
from envring._shared.patches import unpatched

_PERIOD = 128  # steps between marks. A mark takes half as long as a frame.


class AtariJournal(Journal):
    """An Atari game's journal, which keeps three marks.

    A mark is an event with ALE's state. The steps after the first mark settle which action sticks, whatever the
    emulator then shows, and those after the second draw the right screen.
    """

    most_steps = _PERIOD
    parts = ("ale", "_action_set")
    settings = ("_frameskip", "continuous_action_threshold")

    def __init__(self, core: Any, base: type) -> None:
        super().__init__(core, base)
        self._earlier: list[dict[str, Any]] = []

    def _emulator(self) -> bytes:
        return self.core.ale.cloneState(include_rng=True).serialize()

    def _put(self, emulator: bytes) -> None:
        try:
            self.core.ale.restoreState(sys.modules["ale_py"].ALEState(emulator))
        except RuntimeError as error:
            raise ValueError(f"the saved emulator does not fit this game: {error}") from None

    def on_reset(self, seed: Any, options: Any) -> None:
        super().on_reset(seed, options)
        self._earlier = []
        self._events += [(0, "mark", self._emulator()), (0, "reset", seed)]

    def on_full(self) -> None:
        self._earlier = [*self._earlier[-1:], {"rows": self._tape.rows, "events": self._events}]
        self._tape.rows = b""
        self._events = [(0, "mark", self._emulator())]
        self._note_settings()

    def save(self, checks: bool) -> dict[str, Any]:
        return {**super().save(checks), "earlier": self._earlier, "emulator": self._emulator()}

    def load(self, saved: dict[str, Any]) -> None:
        core, kept = self.core, dict(vars(self.core))
        try:
            for period in (*saved["earlier"][-2:], saved) if saved["has_begun"] else ():
                for kind, argument in self._replay(core, period):
                    self._put(argument) if kind == "mark" else unpatched(self.base)["reset"](core, seed=argument)
        finally:
            vars(core).update(kept)
        if saved["has_begun"] and self._emulator() != saved["emulator"]:
            errors.warn(
                "the Atari emulator was changed between its steps just before the snapshot. Its state is restored, "
                "but its screen until the next step and the action that may stick can differ."
            )
        self._put(saved["emulator"])
        super().load(saved)
        self._earlier = list(saved["earlier"][-2:])

"""ALE's own state leaves out the screen and the action that may stick. Replaying the last steps gives both."""

import sys
from typing import Any

from envring._envs.saving.format import check_frames
from envring._envs.saving.journals import Journal
from envring._shared import errors
from envring._shared.patches import unpatched

_PERIOD = 128  # steps between marks. A mark takes half as long as a frame.
_MOST_PERIODS = 256  # of a game whose sound is observed


class AtariJournal(Journal):
    """An Atari game's journal, which keeps three marks.

    A mark is an event with ALE's state. The steps after the first mark settle which action sticks, whatever the
    emulator then shows, and those after the second draw the right screen.

    The state leaves out the sound's phase too, which only loading the ROM resets. So if the sound is observed, the
    journal goes back to that, for as long as it has room.
    """

    most_steps = _PERIOD
    parts = ("ale", "_action_set")
    settings = ("_frameskip", "continuous_action_threshold")

    def __init__(self, core: Any, base: type) -> None:
        super().__init__(core, base)
        self._earlier: list[dict[str, Any]] = []
        self._has_all_sound = False

    def _emulator(self) -> bytes:
        return self.core.ale.cloneState(include_rng=True).serialize()

    def _position(self) -> tuple[bytes, int]:
        """Where the game is. All of the state would not do, since ALE does not restore every byte of some games."""
        return self.core.ale.getRAM().tobytes(), self.core.ale.getEpisodeFrameNumber()

    def _put(self, emulator: bytes) -> None:
        try:
            self.core.ale.restoreState(sys.modules["ale_py"].ALEState(emulator))
        except RuntimeError as error:
            raise ValueError(f"the saved emulator does not fit this game: {error}") from None

    def _end_period(self) -> None:
        self._has_all_sound &= len(self._earlier) < _MOST_PERIODS
        kept = self._earlier if self._has_all_sound else self._earlier[-1:]
        self._earlier = [*kept, {"rows": self._tape.rows, "events": self._events}]

    def on_reset(self, seed: Any, options: Any) -> None:
        is_loaded = seed is not None or (not self._has_begun and self.core.ale.getFrameNumber() == 0)
        self._end_period()
        if is_loaded or not self._has_all_sound:
            self._earlier, self._has_all_sound = [], is_loaded and self.core.sound_obs
        super().on_reset(seed, options)
        self._events += [(0, "mark", self._emulator()), (0, "reset", seed)]

    def on_full(self) -> None:
        self._end_period()
        self._tape.rows = b""
        self._events = [(0, "mark", self._emulator())]
        self._note_settings()

    def save(self, checks: bool) -> dict[str, Any]:
        own = {"earlier": self._earlier, "emulator": self._emulator(), "has_all_sound": bool(self._has_all_sound)}
        return super().save(checks) | own

    def _play(self, periods: list[dict[str, Any]], has_all_sound: bool) -> None:
        core, kept = self.core, dict(vars(self.core))
        for _, kind, *arguments in (event for period in periods for event in period["events"]):
            check_frames(arguments[0].get("_frameskip", 1) if kind == "settings" else 1)
        try:
            if has_all_sound:
                core.load_game()
            for period in periods:
                for kind, argument in self._replay(core, period):
                    if kind != "mark":
                        unpatched(self.base)["reset"](core, seed=argument)
                    elif period is periods[0] or not has_all_sound:
                        self._put(argument)
        finally:
            vars(core).update(kept)

    def load(self, saved: dict[str, Any]) -> None:
        has_all_sound = saved.get("has_all_sound") is True
        earlier = list(saved["earlier"][-_MOST_PERIODS if has_all_sound else -2 :])
        self._play([*earlier, saved] if saved["has_begun"] else [], has_all_sound)
        replayed = self._position()
        if self._emulator() != saved["emulator"]:
            self._put(saved["emulator"])
        if saved["has_begun"] and replayed != self._position():
            errors.warn(
                "the Atari emulator was changed between its steps just before the snapshot. Its state is restored, "
                "but its screen until the next step and the action that may stick can differ."
            )
        elif saved["has_begun"] and self.core.sound_obs and not has_all_sound:
            errors.warn("the game has run too long since its last seed to be replayed, so its sound's phase differs")
        super().load(saved)
        self._earlier, self._has_all_sound = earlier, has_all_sound

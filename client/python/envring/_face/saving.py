"""snapshot() and restore(), for both the classes over a pool and the serial ones."""

from typing import Any

from envring import _client
from envring._envs.calls import ToSaver
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content

_ROOM = 1 << 20  # for what a snapshot has besides its pickles


class Saving:
    def snapshot(self) -> bytes:
        """The whole state of every env, as bytes for restore(). See docs/snapshots.md."""
        self._add_to(content := self._save())
        return _client.pack_snapshot(content, _ROOM + sum(len(saved.get("pickle", b"")) for saved in content["envs"]))

    def restore(self, snapshot: bytes, *, allow_pickle: bool = False) -> Any:
        """Continues from a snapshot, in place of a reset, and returns its observations.

        A snapshot that holds a user's objects needs `allow_pickle`, and opening it can run any code. If restore()
        raises ValueError, the envs are unchanged.
        """
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise TypeError(f"restore() takes the bytes that snapshot() gave, not {type(snapshot).__name__}")
        content = _client.open_snapshot(bytes(snapshot), bool(allow_pickle))
        attributes = self._take_from(content)
        observations = self._load(content)
        vars(self).update(attributes)
        return observations

    def _add_to(self, content: Content) -> None:
        """Adds the face's own state to a snapshot's content."""

    def _take_from(self, content: Content) -> dict[str, Any]:
        """Reads back what _add_to() added, as new values of the face's attributes."""
        return {}

    # The methods below are as those of a Pool, except that _load() returns the observations.

    def _has_state(self) -> bool:
        raise NotImplementedError

    def _save(self) -> Content:
        raise NotImplementedError

    def _load(self, content: Content) -> Any:
        raise NotImplementedError

    def _ask_savers(self, requests: list[ToSaver]) -> list[Any]:
        """Gives each env's Saver its request. There are no answers if no Python env stands behind the pool."""
        raise NotImplementedError

    def _read_logs(self) -> list[list[Log]]:
        raise NotImplementedError

    def _write_logs(self, logs: list[list[Log]]) -> None:
        raise NotImplementedError

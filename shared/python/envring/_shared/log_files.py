"""Keeps a running log whole when a second launch of the script opens it for writing, and so empties it."""

import os
import tempfile
from pathlib import Path
from typing import Any, TextIO


class GuardedLog:
    """Takes the place of a log's open file. The text goes to a nameless copy, and flush() passes it on."""

    def __init__(self, file: TextIO) -> None:
        file.flush()
        self.name, self._file = file.name, file
        self._appends = "a" in file.mode  # others may then add to it too
        self._copy: Any = tempfile.TemporaryFile("w+", encoding=file.encoding, newline="")  # noqa: SIM115
        self._copy.buffer.write(text := Path(file.name).read_bytes())
        self._copy.flush()
        self._passed_on = len(text)

    @staticmethod
    def of(file: Any) -> Any:
        """A guard for the file, unless it has one, is closed or is no longer on a disk."""
        needs_one = not isinstance(file, GuardedLog) and not file.closed and os.path.isfile(file.name)
        return GuardedLog(file) if needs_one else file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._copy, name)

    def seek(self, *place: int) -> int:
        self._passed_on = 0
        return self._copy.seek(*place)

    def _text_from(self, start: int) -> bytes:
        self._copy.flush()
        return os.pread(self._copy.fileno(), os.fstat(self._copy.fileno()).st_size - start, start)

    def flush(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        if size < self._passed_on or (size > self._passed_on and not (self._appends and self._passed_on)):
            self._file.truncate(0)
            self._passed_on = 0
        new = self._text_from(self._passed_on)
        while new:
            count = os.pwrite(self._file.fileno(), new, self._passed_on)
            new, self._passed_on = new[count:], self._passed_on + count

    def text(self) -> bytes:
        """The whole log. It mends the file first, if that differs."""
        self.flush()
        shown = Path(self.name).read_bytes()
        if not self._appends and shown != (own := self._text_from(0)):
            self.replace(shown := own)
        return shown

    def replace(self, text: bytes) -> None:
        self.seek(0)
        self._copy.truncate()
        self._copy.buffer.write(text)
        self.flush()

    def close(self) -> None:
        if not self._copy.closed:
            with self._file, self._copy:
                self.flush()


def text_of(file: Any) -> bytes | None:
    """The text of what GuardedLog.of() gave, or None if that is no guard."""
    return file.text() if isinstance(file, GuardedLog) and not file.closed else None


def rewrite(file: Any, text: bytes | None) -> None:
    if isinstance(file, GuardedLog) and text is not None:
        file.replace(text)

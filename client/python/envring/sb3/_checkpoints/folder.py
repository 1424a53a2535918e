"""The folder of a run's checkpoints. Users store these, so version 1 must stay readable.

A checkpoint is step-N.zip, not compressed, with these members:
    manifest.json    "version", "identity" as in `identity`, and what `learning` needs before training starts
    state.pickle     the trainer's objects, as in envring._envs.saving.graphs, with the extras of `state`
    pools/NAME       the snapshot of a vector env
    replay/NAME      the bytes of the rows that an array of the replay buffer has filled
Its comment lists them in JSON, since no checksum covers a zip file's directory.
"""

import contextlib
import fcntl
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from envring._shared import errors

VERSION = 1
_NAME = re.compile(r"step-(\d+)\.zip")
# The folders that this process has locked. A process does not contend with itself for a file lock, and loses the lock
# when it closes any descriptor of the file.
_held: set[Path] = set()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Gives a file that replaces `path` atomically: `path` ends up whole and on the disk, or unchanged."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        with open(partial, "wb") as file:
            yield file
        sync(partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


class Folder:
    def __init__(self, path: Path, keep: int) -> None:
        self.path, self._keep = path, keep

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out of the folder. The lock ends with this process, whatever its children do."""
        self.path.mkdir(parents=True, exist_ok=True)
        in_use = errors.Error(f"another run is using {self.path}. Give each run a folder of its own.")
        if self.path in _held:
            raise in_use
        with open(self.path / "lock", "a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                raise in_use from None
            except OSError as error:
                errors.warn(f"{self.path} cannot be locked, so nothing keeps a second run out of it: {error}")
            _held.add(self.path)
            try:
                for partial in self.path.glob("step-*.zip.partial"):
                    partial.unlink()
                yield
            finally:
                _held.remove(self.path)

    def _checkpoints(self) -> list[Path]:
        """The checkpoint files, oldest first."""
        numbered = ((int(found[1]), path) for path in self.path.iterdir() if (found := _NAME.fullmatch(path.name)))
        return [path for _, path in sorted(numbered)]

    def newest(self) -> tuple[Path, dict[str, Any]] | None:
        """The newest undamaged checkpoint, with its manifest. Newer, damaged ones are set aside and not deleted."""
        damaged = {}
        for path in reversed(self._checkpoints()):
            with open(path, "rb") as file:
                try:
                    manifest = _manifest_if_whole(file)
                except Exception as error:
                    damaged[path] = f"the checkpoint {path} is damaged ({error})"
                    continue
            if manifest["version"] > VERSION:
                raise ValueError(f"{path} has version {manifest['version']} of the format. Upgrade envring to open it.")
            for other, text in damaged.items():
                errors.warn(f"{text}, so the run continues from {path.name}")
                other.rename(other.with_name(f"{other.name}.damaged"))
            return path, manifest
        if damaged:
            raise errors.Error(f"{' and '.join(damaged.values())}. To start afresh, empty the folder.")
        return None

    @contextlib.contextmanager
    def adding(self, steps: int, manifest: dict[str, Any]) -> Iterator[zipfile.ZipFile]:
        with replacing(self.path / f"step-{steps:012}.zip") as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("manifest.json", json.dumps({"version": VERSION, **manifest}, indent=1))
            yield archive
            archive.comment = json.dumps(archive.namelist()).encode()
        for path in self._checkpoints()[: -self._keep]:
            path.unlink()


def _manifest_if_whole(file: IO[bytes]) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        if (member := archive.testzip()) is not None:
            raise ValueError(f"its {member} fails its checksum")
        if json.loads(archive.comment) != archive.namelist():
            raise ValueError("it lacks a member")
        return json.loads(archive.read("manifest.json"))

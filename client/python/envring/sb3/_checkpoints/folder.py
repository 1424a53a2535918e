"""The folder of a run's checkpoints. Users store these, so every version must stay readable.

A checkpoint is step-N.zip, not compressed, with these members:
    manifest.json    "version", "identity" as in `identity`, and what `learning` needs before training starts
    state.pickle     the trainer's objects, as in envring._envs.saving.graphs, with the extras of `state`.
                     From version 2 on, the list of `sharing` follows.
    later.pickle     from version 2 on: the classes of the vector envs that were made during the run, as in `envs`
    pools/NAME       the snapshot of a vector env
    replay/NAME      the bytes of the rows that an array of the replay buffer has filled
A later call of learn() on the same model has the folder stage-2, and so on, inside the first call's.
A checkpoint's comment lists its members in JSON, since no checksum covers a zip file's directory.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from envring._shared import errors

VERSION = 2
_NAME = re.compile(r"step-(\d+)\.zip")
_locks: list[IO[str]] = []


def _let_go_in_a_child() -> None:
    """A lock lasts while any process has its file open, and a run's lock must end with the run."""
    for file in _locks:
        file.close()


os.register_at_fork(after_in_child=_let_go_in_a_child)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if not (path.is_dir() and error.errno in (errno.EINVAL, errno.ENOTSUP)):  # some file systems lack that
            raise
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
        with open(self.path / "lock", "a") as file:
            try:
                # Not lockf(), whose lock ends when this process closes any descriptor of the file, as a backup does.
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise errors.Error(f"another run is using {self.path}. Give each run a folder of its own.") from None
            except OSError as error:
                errors.warn(f"{self.path} cannot be locked, so nothing keeps a second run out of it: {error}")
            _locks.append(file)
            try:
                for pattern in ("step-*.zip.partial", "stage-*/step-*.zip.partial"):
                    for partial in self.path.glob(pattern):
                        partial.unlink()
                yield
            finally:
                _locks.remove(file)

    def of_stage(self, number: int) -> "Folder":
        """The folder of a model's call of learn(), counted from 1."""
        stage = Folder(self.path / f"stage-{number}", self._keep) if number > 1 else self
        stage.path.mkdir(exist_ok=True)
        return stage

    def path_of(self, steps: int) -> Path:
        return self.path / f"step-{steps:012}.zip"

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
        with replacing(self.path_of(steps)) as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("manifest.json", json.dumps({"version": VERSION, **manifest}, indent=1))
            yield archive
            archive.comment = json.dumps(archive.namelist()).encode()
        for path in self._checkpoints()[: -self._keep]:
            path.unlink()


def _manifest_if_whole(file: IO[bytes]) -> dict[str, Any]:
    with zipfile.ZipFile(file) as archive:
        if any(member.file_size != member.compress_size for member in archive.infolist()):
            raise ValueError("its directory has a wrong size")
        if (member := archive.testzip()) is not None:
            raise ValueError(f"its {member} fails its checksum")
        if json.loads(archive.comment) != archive.namelist():
            raise ValueError("it lacks a member")
        return json.loads(archive.read("manifest.json"))

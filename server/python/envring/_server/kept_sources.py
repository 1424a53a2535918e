"""Lets a worker that starts hours into a run import the user's code as it was when the pool was made."""

import contextlib
import io
from importlib.machinery import SourceFileLoader
from typing import Any

from envring._shared import patches
from envring._shared.imports import own_files

_open_code = io.open_code


def _read(path: str) -> bytes | None:
    with contextlib.suppress(OSError), _open_code(path) as file:
        return file.read()
    return None


def collect() -> dict[str, bytes]:
    """In the trainer: the source of each imported file that is not installed, by its path."""
    return {path: source for path in own_files().values() if (source := _read(path)) is not None}


def serve(sources: dict[str, bytes]) -> None:
    """In a worker: has imports use these sources where the files have changed since. Call it before any such import."""
    edited = {path: source for path, source in sources.items() if _read(path) != source}
    if not edited:
        return
    get_code = SourceFileLoader.get_code

    def kept_code(loader: Any, name: str) -> Any:
        if loader.path in edited:
            return loader.source_to_code(edited[loader.path], loader.path)
        return get_code(loader, name)

    def open_kept(path: str) -> Any:
        return io.BytesIO(edited[path]) if path in edited else _open_code(path)

    patches.keep(
        patches.replace(patches.Patch.KEPT_SOURCES, SourceFileLoader, "get_code", lambda _: kept_code),
        patches.replace(
            patches.Patch.KEPT_SOURCES, io, "open_code", lambda _: open_kept
        ),  # runpy reads a script with it
    )

"""Makes a pool's start safe from where the trainer runs: closed streams, a deleted folder and limits."""

import contextlib
import os
from collections.abc import Iterator

from envring import _client, _core


@contextlib.contextmanager
def _in_a_folder() -> Iterator[None]:
    """Works in /proc if the current folder was deleted, since many imports fail in a deleted folder.

    In /proc they work, and a relative path leads nowhere there either.
    """
    with contextlib.ExitStack() as stack:
        try:
            os.getcwd()
        except FileNotFoundError:
            deleted = os.open(".", os.O_PATH)
            stack.callback(os.close, deleted)
            stack.callback(os.fchdir, deleted)
            os.chdir("/proc")
        yield


@contextlib.contextmanager
def starting() -> Iterator[None]:
    _client.fill_standard_streams()
    try:
        with _in_a_folder():
            yield
    except OSError as error:
        if hint := _core.limit_behind(error.errno or 0):
            error.strerror = f"{error.strerror}{hint}"
        raise

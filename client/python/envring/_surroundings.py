"""Makes a pool's start safe from where the trainer runs: closed streams, a deleted folder and limits."""

import contextlib
import os
import signal
from collections.abc import Iterator

from envring import _client, _loop


@contextlib.contextmanager
def _in_a_folder() -> Iterator[None]:
    """Many imports fail in a deleted one. In /proc they work, and a relative path leads nowhere either."""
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
        if hint := _client.limit_behind(error.errno or 0):
            error.strerror = f"{error.strerror}{hint}"
        raise


@contextlib.contextmanager
def holding_signals() -> Iterator[None]:
    """A process that starts meanwhile has the job's signals blocked, until it shields itself."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _loop.JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

"""Forks that repeat none of their parent's output, and can let go of its connections."""

import contextlib
import os
import socket
import stat
import sys
from pathlib import Path

from envring._shared import quiet


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def _is_waited_on(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    is_locked = "FLOCK" in Path(f"/proc/self/fdinfo/{fd}").read_text()
    return stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode) or os.isatty(fd) or is_locked


def let_go_of_parent(kept: int) -> None:
    """In a fork that outlives its parent: frees the pipes, ports and locks that others would wait for.

    Each descriptor keeps its number, as a broken connection, so an object that still holds it gets an error.
    """
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    broken, peer = socket.socketpair()
    peer.close()
    with broken:
        for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, kept, broken.fileno()}:
            with contextlib.suppress(OSError):
                if _is_waited_on(fd):
                    os.dup2(broken.fileno(), fd, inheritable=False)


def fork() -> int:
    flush_output()
    with quiet.ignoring(DeprecationWarning):  # Python warns of a fork while BLAS threads run
        return os.fork()

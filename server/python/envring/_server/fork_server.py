"""Keeps a fresh interpreter's imported libraries for the trainer's life, and forks each later pool's template from it.

It serves only pools for which a new interpreter would be the same: one with the same command, libraries and variables,
that inherits the same from the trainer. All else, such as the registry, comes with each pool.
"""

import contextlib
import fcntl
import gc
import json
import os
import re
import signal
import socket
import subprocess
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from envring._server import forking

_MOST_SERVERS = 2  # for the envs of training and those of evaluation
_MOST_FDS = 253  # in one message of Linux's
_INHERITED = re.compile(r"^(?:Umask|Uid|Gid|Groups|SigIgn|Cap|NoNewPrivs|Seccomp|Cpus_allowed|Mems_allowed).*", re.M)


def _surroundings() -> list[Any]:
    """What a new process inherits from this thread, and a fork of an older one would lack."""
    own = Path("/proc/thread-self")
    places: list[Any] = [0, 1, 2, ".", "/", *own.glob("ns/[mnu]*")]
    files = [(status.st_dev, status.st_ino) for status in map(os.stat, places)]
    texts = [path.read_text() for path in (own / "limits", own / "cgroup", own / "oom_score_adj") if path.exists()]
    return [files, texts, _INHERITED.findall((own / "status").read_text()), os.getsid(0), os.nice(0)]


def _end(control: socket.socket, process: subprocess.Popen, owner: int) -> None:
    control.close()
    if os.getpid() == owner:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.05)  # it stays for as long as any of its templates


class ForkServer:
    """The trainer's end."""

    def __init__(self, start: Callable[[int], subprocess.Popen]) -> None:
        """`start` takes the descriptor for serve()."""
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self.process = start(theirs.fileno())
        self._first: int | None = None
        self.end = weakref.finalize(self, _end, self._control, self.process, os.getpid())

    def first_template(self) -> int | None:
        """Its pid, or None while the interpreter is still importing, and if that is the template itself."""
        with contextlib.suppress(OSError, ValueError):
            self._first = self._first or int(self._control.recv(32, socket.MSG_DONTWAIT))
        return self._first

    def fork(self, fds: Sequence[int], arguments: Any) -> int | None:
        """The pid of a new template, which has `fds` under the same numbers. None if there is none."""
        fds = list({0, 1, 2, *fds})
        if self.first_template() is None or len(fds) > _MOST_FDS:
            return None
        try:
            self._control.settimeout(10)
            socket.send_fds(self._control, [json.dumps([fds, arguments]).encode()], fds, socket.MSG_NOSIGNAL)
            return int(self._control.recv(32))
        except (OSError, ValueError):
            return None


_servers: dict[str, ForkServer] = {}  # from the one that was used longest ago
_lock = threading.Lock()


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    while _servers:
        _servers.popitem()[1].end()


os.register_at_fork(after_in_child=_forget)


def start(
    settings: Any, fds: Sequence[int], arguments: Any, interpreter: Callable[[int], subprocess.Popen]
) -> tuple[ForkServer, int | None]:
    """Starts a template, and returns its fork server, and its pid unless it is that server's first."""
    key = repr([settings, _surroundings()])
    with _lock:
        server = _servers.pop(key, None)
        if not (server and (pid := server.fork(fds, arguments))):
            server, pid = ForkServer(interpreter), None
        _servers[key] = server
        if len(_servers) > _MOST_SERVERS:
            del _servers[next(iter(_servers))]
        return server, pid


def _renumber(fds: list[int], numbers: list[int]) -> None:
    moved = [fcntl.fcntl(fd, fcntl.F_DUPFD, max(numbers) + 1) for fd in fds]
    for fd in fds:
        os.close(fd)
    for fd, number in zip(moved, numbers, strict=True):
        os.dup2(fd, number)
        os.close(fd)


def serve(control_fd: int, fds: list[int], arguments: Any) -> Any:
    """In the interpreter, which has the first pool's `fds` and `arguments`. Returns those of its pool in each fork."""
    numbers: list[int] = []
    with socket.socket(fileno=control_fd) as control:
        listed = set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, control_fd, *fds}
        if any(os.path.exists(f"/proc/self/fd/{fd}") for fd in listed):  # a later pool may need that number
            return arguments
        before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps them
        gc.freeze()
        while pid := forking.fork():
            with open(os.devnull, "r+") as nothing:
                for fd in (0, 1, 2):
                    os.dup2(nothing.fileno(), fd)
            for fd in fds:
                os.close(fd)
            try:
                control.send(str(pid).encode())
                message, fds, *_ = socket.recv_fds(control, 1 << 16, _MOST_FDS)
                numbers, arguments = json.loads(message)
            except (OSError, ValueError):  # the trainer has let go
                with contextlib.suppress(ChildProcessError):
                    os.wait()  # for all of them
                os._exit(0)
    signal.signal(signal.SIGCHLD, before or signal.SIG_DFL)
    if numbers:
        _renumber(fds, numbers)
    return arguments

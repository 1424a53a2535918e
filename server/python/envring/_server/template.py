"""The parent of a pool's Python workers. It imports the libraries that they can share, and forks each."""

import contextlib
import dataclasses
import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from multiprocessing import spawn

from envring import _loop
from envring._envs.graphics import software_gl
from envring._envs.stack import fusing
from envring._server import debugger, fork_server, forking, libraries, life
from envring._server.child import Child, tracker
from envring._server.inheritance import Inheritance
from envring._server.parcels import Span
from envring._shared import pickling, threads
from envring._shared.programs import WORKER
from envring._shared.source import Source
from envring._shared.start import Start

_SOCKET_FROM_SERVER = 3  # as in shared/system/process.h


def command(inheritance: Inheritance, role: str, *arguments: object) -> list[str]:
    """The command line of a fresh interpreter that runs `role` here, and imports what the trainer would."""
    package = os.path.dirname(os.path.dirname(sys.modules["envring"].__file__ or ""))
    path = [*map(os.fsdecode, inheritance.preparation["sys_path"]), package]
    code = (
        f"import sys; sys.path[:] = {path!a}; "
        f"from envring._server import template; template.run_fresh_{role}{arguments}"
    )
    return [os.fsdecode(spawn.get_executable()), *inheritance.flags, "-c", code]


@contextlib.contextmanager
def _until_exit() -> Iterator[None]:
    """Exits the process after the block, since in a fork the caller is the trainer's own code."""
    try:
        yield
        _exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(1)


def _exit(status: int) -> None:
    forking.flush_output()
    os._exit(status)


def _detach(child: Child) -> None:
    """Leaves the trainer's process group. Only a pool that ends with the trainer keeps its terminal."""
    if child.outlives_trainer:
        with contextlib.suppress(PermissionError):  # a server's template has a session already
            os.setsid()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
    else:
        os.setpgid(0, 0)
        debugger.guard_stdin()
    life.shield()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # so that writing to the terminal always works
    for name in list(os.environ) if child.start.drops_mpi else ():
        if name.startswith(("OMPI_", "PMI_")):
            del os.environ[name]


def _run(socket: int, load: Callable[[list[str]], None], ends_deadlocks: bool = False) -> life.Birth | None:
    """Returns nothing in the template, when the pool has ended. Returns a Birth in each worker."""
    os.set_inheritable(socket, False)
    sentinel, alive = os.pipe()
    last = (0, 0)

    def fork_worker(number: int, first_env: int, preload: list[str]) -> int:
        nonlocal last
        last = (number, first_env)
        load(preload)
        gc.freeze()  # or the collector's writes would unshare every page
        return forking.fork()

    fds = _loop.run_template(socket, [WORKER], fork_worker, ends_deadlocks)
    os.close(alive)
    return fds and life.Birth(*last, *fds, sentinel)


def run_forked(socket: int, source: Source, child: Child, thread_limit: int) -> None:
    with _until_exit():
        signal.set_wakeup_fd(-1)
        _detach(child)
        if child.outlives_trainer and not source.shares_objects():
            forking.let_go_of_parent(socket)
            tracker()._fd = tracker()._pid = None
        if software_gl.has_threads(os.getppid()):
            software_gl.renew()
        lost_threads = len(threads.names(os.getppid())) > 1
        threads.limit_loaded(thread_limit)
        pickling.adopt(pickling.main_classes())
        if birth := _run(socket, libraries.load, lost_threads):
            _exit(life.live(birth, child, lambda _: source))


def run_for_server() -> None:
    with _until_exit():
        child = Child(Start("forkserver"), 1, outlives_trainer=True)
        _detach(child)
        threads.limit_loaded(1)
        if birth := _run(_SOCKET_FROM_SERVER, libraries.load):
            _exit(life.live(birth, child, lambda _: None))


def run_fresh_template(socket: int, file: int, span: Span, control: int) -> None:
    with _until_exit():
        os.set_inheritable(control, False)
        inheritance = Inheritance.read(file, span)
        _detach(inheritance.child)
        # What an import has started or opened would be dead or shared in a fork.
        shares = inheritance.child.start.method != "spawn" and libraries.load_for_forks(inheritance.shared_modules)
        if shares and not inheritance.child.outlives_trainer:
            fusing.check_usual_wrappers()
            socket, file, span = fork_server.serve(control, [socket, file, *inheritance.fds], (socket, file, span))
            inheritance = Inheritance.read(file, span)
            _detach(inheritance.child)
        else:
            os.close(control)

        def load(modules: list[str]) -> None:
            nonlocal shares
            shares = shares and libraries.load_for_forks(modules)

        birth = _run(socket, load)
        if birth and shares:
            _exit(life.live(birth, inheritance.child, inheritance.prepare))
        elif birth:
            inheritance.pass_on(True)
            for fd in (birth.socket, birth.last_words, birth.sentinel):
                os.set_inheritable(fd, True)
            arguments = command(inheritance, "worker", file, span, dataclasses.astuple(birth))
            os.execvp(arguments[0], arguments)


def run_fresh_worker(file: int, span: Span, birth: tuple[int, int, int, int, int]) -> None:
    inheritance = Inheritance.read(file, span)
    status = life.live(life.Birth(*birth), inheritance.child, inheritance.prepare)
    if inheritance.child.start.method == "spawn":
        sys.exit(status)  # only spawned children run the interpreter's own exit
    _exit(status)

"""The start of a pool's Python processes: the template imports once, and then forks each worker."""

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from envring import _loop, _pickling
from envring._programs import WORKER
from envring._source import Source
from envring._worker import contexts, mujoco_log, threads
from envring._worker.entropy import Entropy
from envring._worker.host import Host

# The descriptors that a program gets from its parent, as in shared/process.h and template.h.
_SOCKET, _LAST_WORDS, _INHERITANCE = 3, 4, 5


def command(role: str, *fds: int) -> list[str]:
    """The command line of a fresh interpreter that runs `role` here."""
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    # With -c the current directory comes first, where any file could shadow a module of ours.
    code = (
        f"import sys; sys.path[:] = [*filter(None, sys.path), {package!r}]; "
        f"from envring._worker import template; template.run_fresh_{role}{(*fds,)}"
    )
    flags = [f"-W{option}" for option in sys.warnoptions] + ["-O"] * sys.flags.optimize
    return [sys.executable, *flags, "-c", code]


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


@contextlib.contextmanager
def _until_exit() -> Iterator[None]:
    """Never returns to the caller, which in a fork is the trainer's own code."""
    status = 1
    try:
        yield
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        flush_output()
        os._exit(status)


def run_forked(socket: int, source: Source, thread_limit: int) -> None:
    with _until_exit():
        os.setsid()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        threads.limit_loaded(thread_limit)
        _serve(socket, Host(source))


def run_for_server() -> None:
    with _until_exit():
        threads.limit_loaded(1)
        _serve(_SOCKET, Host(None), Entropy().renew)


def run_fresh_template(socket: int, inheritance_fd: int) -> None:
    with _until_exit():
        os.set_inheritable(inheritance_fd, False)
        inheritance = _read(inheritance_fd)
        if not inheritance.each_fresh:
            entropy = Entropy()
            with entropy.watching():
                host = inheritance.prepare()
            # What an import has started would be dead or broken in a fork.
            if threading.active_count() == 1 and not contexts.any_live():
                _serve(socket, host, lambda: entropy.renew(inheritance.torch_seed))
                return
        os.set_inheritable(socket, False)
        worker = command("worker")
        _loop.run_template(socket, [WORKER], worker, inheritance_fd, _fork)


def run_fresh_worker() -> None:
    with _until_exit():
        inheritance = _read(_INHERITANCE)
        os.close(_INHERITANCE)
        _work(_SOCKET, _LAST_WORDS, inheritance.prepare())


def _read(fd: int) -> Any:
    # With pread, since all workers share the file's position.
    return pickle.loads(os.pread(fd, os.fstat(fd).st_size, 0))


def _fork(preload: str) -> int:
    if preload:
        with contextlib.suppress(Exception):
            importlib.import_module(preload)
    flush_output()
    gc.freeze()  # or the collector's writes would unshare every page
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork with BLAS threads running
        return os.fork()


def _serve(socket: int, host: Host, after_fork: Callable[[], None] = lambda: None) -> None:
    os.set_inheritable(socket, False)
    forked = _loop.run_template(socket, [WORKER], [], -1, _fork)
    if forked is not None:
        after_fork()
        _work(*forked, host)


def _work(socket: int, last_words: int, host: Host) -> None:
    for fd in (socket, last_words):
        os.set_inheritable(fd, False)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    mujoco_log.install()
    faulthandler.enable(last_words)
    faulthandler.register(_loop.TRACE_SIGNAL, last_words)
    with contextlib.suppress(Exception):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        _loop.run_worker(socket, host, _pickling.dumps_by_name, _pickling.loads)
    except KeyboardInterrupt:
        pass  # the server's, when it closes a pool whose env is busy
    except Exception as error:
        os.write(last_words, f"{type(error).__name__}: {error}\n".encode())
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        host.close()

"""A Python worker's life, from its fork or its interpreter's start to its exit status."""

import contextlib
import dataclasses
import faulthandler
import functools
import gc
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from envring import _core, _loop
from envring._envs.families import registry
from envring._envs.graphics import devices
from envring._server import debugger, entropy, libraries
from envring._server.child import Child, tracker
from envring._server.worker import Worker
from envring._shared import patches, pickling
from envring._shared.foreign import link
from envring._shared.source import Source


@dataclasses.dataclass
class Birth:
    """What a template gives a worker."""

    number: int  # differs for each process of the pool
    first_env: int
    socket: int
    last_words: int
    sentinel: int  # becomes readable when the parent is gone


def _take_no_notice(*_: Any) -> None:
    """A signal handler that does nothing. An env gets it back from signal.signal(), and may put it back later."""


def shield() -> None:
    """Ignores the job's signals: see shared/system/job_signals.h.

    This replaces the trainer's handlers, which would each save a checkpoint here.
    """
    for number in _core.JOB_SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _take_no_notice)
    _loop.shield()


def _settle(birth: Birth, child: Child) -> None:
    for fd in (birth.socket, birth.last_words, birth.sentinel):
        os.set_inheritable(fd, False)
    child.begin()
    pickling.to_trainer.same_machine = child.start.same_machine
    shield()
    signal.signal(_loop.INTERRUPT_SIGNAL, signal.default_int_handler)
    faulthandler.enable(birth.last_words)
    link.in_a_worker = link.InAWorker(birth.last_words, _loop.TRACE_SIGNAL)
    signal.signal(_loop.TRACE_SIGNAL, link.pass_on)
    faulthandler.register(_loop.TRACE_SIGNAL, birth.last_words, chain=True)
    debugger.install(None if child.outlives_trainer else child.trainer_group)
    entropy.renew([birth.number, child.first_number, *child.ancestors], child.start.forks_unasked)
    with contextlib.suppress(Exception):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _serve(birth: Birth, host: Worker) -> None:
    def announce(what: str) -> None:
        """Says what the worker is doing, for the server to show if that takes long."""
        with contextlib.suppress(OSError):
            os.ftruncate(birth.last_words, 0)
            os.write(birth.last_words, what.encode())

    has_failed = False
    try:
        _loop.run_worker(birth.socket, host, pickling.to_trainer.dumps, pickling.loads)
    except KeyboardInterrupt:
        pass  # the server interrupts a busy env when it closes the pool
    except Exception as error:
        has_failed = True
        os.write(birth.last_words, f"{type(error).__name__}: {error}\n".encode())
        raise
    finally:
        signal.signal(_loop.INTERRUPT_SIGNAL, signal.SIG_IGN)
        host.close(lambda index: None if has_failed else announce(f"the close() of env {index}"))
    announce("a thread, a child process or a finalizer")


def _serve_and_free(birth: Birth, make_host: Callable[[], Worker]) -> None:
    """Frees the envs at the end, so that their files are flushed and their finalizers run."""
    _serve(birth, make_host())
    gc.collect()


def live(birth: Birth, child: Child, prepare: Callable[[int], Source | None]) -> int:
    """Runs a worker, and returns its exit status.

    `prepare` gets the first env's number, and returns the envs' source, or None if Build messages name the envs.
    """
    _settle(birth, child)
    devices.place_worker(birth.first_env, max(child.num_envs, birth.first_env + 1))  # an import may take a display
    patches.keep(*registry.patches(in_a_worker=True))
    imports = libraries.Watch() if birth.first_env == 0 else None
    source: Source | BaseException | None
    try:
        source = prepare(birth.first_env)
    except BaseException as error:
        source = error  # the first Build reports it
    shield()  # the script's top level may have set handlers
    child.stand_for(birth.first_env)
    make_host = functools.partial(Worker, source, child, imports, functools.partial(_loop.report_making, birth.socket))
    inherited = tracker()._pid
    status = child.run(lambda: _serve_and_free(birth, make_host), birth.sentinel)
    if tracker()._pid not in (None, inherited):
        tracker()._stop()  # lets the tracker clean up, before the template ends all that this worker started
    return status

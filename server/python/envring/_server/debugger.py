"""Gives pdb in an env a prompt at the trainer's terminal. See server/worker/python/terminal.h."""

import contextlib
import fcntl
import functools
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

from envring import _loop
from envring._shared import errors, patches


def guard_stdin() -> None:
    """Makes descriptor 0 write-only if it is the terminal.

    An env can still open /dev/stdin. A program that it runs, such as ffmpeg, gets an error from a read,
    where it would be stopped for good as a background job.
    """
    with contextlib.suppress(OSError):
        if os.isatty(0):
            terminal = os.open("/proc/self/fd/0", os.O_WRONLY | os.O_NOCTTY)
            os.dup2(terminal, 0)
            os.close(terminal)


def _can_bring_commands(stream: Any) -> bool:
    try:
        fd = stream.fileno()
    except (AttributeError, OSError, ValueError):
        return stream is not None
    is_null = os.path.samestat(os.fstat(fd), os.stat(os.devnull))
    return not is_null and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY


def _move_to_terminal(debugger: Any) -> None:
    try:
        debugger.stdin, debugger.stdout = open("/dev/tty"), open("/dev/tty", "w", buffering=1)  # noqa: SIM115
    except OSError:
        raise errors.Error(
            "an env has reached a breakpoint, and its worker has no terminal for a prompt. Run the trainer in a "
            "terminal, or debug the env in the trainer's own process, with DummyVecEnv or SyncVectorEnv."
        ) from None
    debugger.use_rawinput = False


@contextlib.contextmanager
def _leaving_on_close() -> Iterator[None]:
    """Exits when the pool closes, since pdb would catch the KeyboardInterrupt that usually ends an env's call."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ValueError):  # raised outside the main thread
            before = signal.signal(_loop.INTERRUPT_SIGNAL, lambda *_: sys.exit("the pool is closing"))
            stack.callback(signal.signal, _loop.INTERRUPT_SIGNAL, before)
        yield


def _at_the_terminal(interaction: Any) -> Any:
    @functools.wraps(interaction)
    def in_turn(debugger: Any, *args: Any, **kwargs: Any) -> Any:
        if not _can_bring_commands(sys.stdin if debugger.use_rawinput else debugger.stdin):
            _move_to_terminal(debugger)
        debugger.nosigint = True  # Ctrl-C belongs to the trainer
        try:
            with _leaving_on_close():
                _loop.borrow_terminal()
                return interaction(debugger, *args, **kwargs)
        finally:
            # While the user steps through the code, this env keeps the terminal until its call ends.
            if sys.gettrace() is None:
                _loop.give_terminal_back()

    return in_turn


def install(trainer_group: int | None) -> None:
    if trainer_group is not None:
        _loop.share_terminal_with(trainer_group)
    patch = patches.Patch.DEBUGGER
    patches.keep(
        patches.on_import(patch, "pdb", lambda pdb: patches.replace(patch, pdb.Pdb, "interaction", _at_the_terminal))
    )

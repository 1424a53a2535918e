"""The process of an env's own Python, as the side that has started it sees it."""

import builtins
import contextlib
import copy
import dataclasses
import json
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

from envring import _core
from envring._shared import errors
from envring._shared.foreign import loans, wire

_FOLDER = pathlib.Path(__file__).parent
_OURS_ALONE = ("CONDA_PREFIX", "PYTHONEXECUTABLE", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV")
# Activating an environment, or importing OpenCV, adds its folders to these.
_PATHS = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PATH", "QT_PLUGIN_PATH", "QT_QPA_FONTDIR", "QT_QPA_PLATFORM_PLUGIN_PATH")


@dataclasses.dataclass
class InAWorker:
    """A worker shares the fate of its envs' processes, so that a crash there is the worker's own."""

    last_words: int
    trace_signal: int


in_a_worker: InAWorker | None = None
_open: weakref.WeakSet["Link"] = weakref.WeakSet()


def pass_on(number: int, _frame: Any) -> None:
    """A signal handler for a worker, which signals the processes that it is waiting for."""
    for link in [link for link in _open if link.is_waiting and link.has_answered]:
        link.process.send_signal(number)


def find_python(python: Any) -> str:
    """Takes a program, or the folder of a virtual or a conda environment. A link stays one, as those need."""
    path = os.path.expanduser(os.fspath(python))
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise FileNotFoundError(f"python={os.fspath(python)!r} is no interpreter, nor the folder of an environment")
    return os.path.abspath(found)


def _environment_for(python: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _OURS_ALONE}
    is_our_own = sys.prefix != sys.base_prefix or os.path.isdir(os.path.join(sys.prefix, "conda-meta"))
    ours = (*[sys.prefix + "/"] * is_our_own, *(path for path in sys.path if path.endswith("-packages")))
    for name in [name for name in _PATHS if name in variables]:
        if kept := [path for path in variables.pop(name).split(":") if path and not path.startswith(ours)]:
            variables[name] = ":".join(kept)
    return variables | {"PATH": ":".join([os.path.dirname(python), *filter(None, [variables.get("PATH")])])}


def _name_for(request: str, path: str) -> str:
    """`path` leads into the request."""
    names = {"step[1]": "action", "reset[2]": "options", "call[2]": "args", "make[3]": "wrappers"}
    names |= {"make[2]": "kwargs", "call[3]": "kwargs"}
    return f"the {names.get(request + path[:3], 'value')}{path[3:]}"


def _end(process: subprocess.Popen, fds: list[int], sender: wire.Sender, owner: int) -> None:
    if os.getpid() != owner:
        return
    sender.send(sender.pack(None))  # a fork of this process may hold the pipe open
    for fd in fds:
        os.close(fd)
    process.wait()


class Link:
    def __init__(self, python: Any) -> None:
        self.python, self.is_waiting, self.has_answered = find_python(python), False, False
        (their_end, requests), (answers, their_other_end) = os.pipe(), os.pipe()
        files = [_core.open_memfd(f"envring-{name}") for name in ("requests", "answers")]
        theirs = {"requests": their_end, "answers": their_other_end, "requests_file": files[0]}
        theirs |= {"answers_file": files[1], "last_words": in_a_worker.last_words if in_a_worker else 2}
        numbers = {"ignored": list(_core.JOB_SIGNALS), "interrupt": signal.SIGRTMIN, "name": _core.FOREIGN_NAME}
        numbers |= {"trace": in_a_worker and in_a_worker.trace_signal, **theirs}
        command = [self.python, "-c", (_FOLDER / "boot.py").read_text(), str(_FOLDER), json.dumps(numbers)]
        ours = [requests, answers, *files]
        with contextlib.ExitStack() as closing:
            closing.callback(lambda: list(map(os.close, [their_end, their_other_end, *ours])))
            # It unblocks them once it has its handlers.
            closing.callback(
                signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, _core.JOB_SIGNALS)
            )
            self.process = subprocess.Popen(command, pass_fds=tuple(theirs.values()), env=_environment_for(self.python))
            kept, ours = ours, []
        self._sender, self._receiver = wire.Sender(requests, files[0]), wire.Receiver(answers, files[1])
        self._end = weakref.finalize(self, _end, self.process, kept, self._sender, os.getpid())
        self.loans = loans.Loans()
        self.noted: list[tuple[Any, ...]] | None = None  # while it is a list, it gets the requests that set something
        _open.add(self)

    def ask(self, *request: Any, copies: bool = True, given: Sequence[Any] | None = None) -> Any:
        """Raises the env's exception, as the nearest built-in class. The numbers of `given` end the request."""
        if self.loans.open:
            for change in self.loans.take_changes():
                self._ask(change)
        follows = self.loans.open and request[0] != "get" and self.loans.renew(lambda paths: self._ask(("hold", paths)))
        if given is not None:
            request = (*request, list(map(self.loans.number_of, given)))
        if not follows:
            return self._ask(request, copies)
        try:
            return self._ask(request)
        finally:
            if not self.is_waiting and self._end.alive:
                self.loans.refresh(*self._ask(("held",)))

    def set(self, path: list[Any], value: Any, force: bool = True) -> bool:
        is_set = self.ask("set", path, value, force, given=[value])
        self.loans.link(1, value, path)
        return is_set

    def call(self, path: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = self.ask("call", path, args, kwargs, given=(given := (*args, *kwargs.values())))
        _, *linked = (self.loans.link(*pair, None) for pair in enumerate((result, *given), 1))
        if any(linked):  # it may have written to an argument
            self.loans.refresh(*self._ask(("held",)))
        return result

    def _ask(self, request: tuple[Any, ...], copies: bool = True) -> Any:
        if not self._end.alive:
            raise errors.Error("this env is closed")
        try:
            if self.is_waiting:  # for a request that was interrupted
                self._receiver.receive(False)
                self.is_waiting = False
            message = self._sender.pack_step(request[1]) if request[0] == "step" else self._sender.pack(request)
            self.is_waiting = True
            self._sender.send(message)
            answer = self._receiver.receive(copies)
        except EOFError:
            self._mourn()
        except wire.CannotCross as error:
            error.path = _name_for(request[0], error.path)
            raise
        self.is_waiting, self.has_answered = False, True
        if answer[0]:
            is_noted = self.noted is not None and request[0] in ("set", "remove", "refill")
            if is_noted and (origin := self.loans.origin_of(request[1])):
                self.noted.append(copy.deepcopy((request[0], origin, *request[2:4])))  # type: ignore[union-attr]
            return answer[1] if answer[0] is True else answer[1:]
        raise self._exception_of(*answer[1]) from errors.WorkerTraceback(f"in {self.python}:\n{answer[1][2].rstrip()}")

    def _exception_of(self, classes: list[str], message: str, _trace: str) -> Exception:
        kinds = (getattr(builtins, name, None) for name in classes if not name.startswith("Unicode"))
        kind = next((one for one in kinds if isinstance(one, type) and issubclass(one, Exception)), Exception)
        if kind.__name__ != classes[0] and classes[0] != wire.CannotCross.__name__:
            message = f"{classes[0]}: {message}"
        if issubclass(kind, ImportError | SyntaxError):
            message += f" (in {self.python})"
        return (errors.Error if kind is Exception else kind)(message)

    def _mourn(self) -> NoReturn:
        status = self.process.wait()
        how = f"was killed by {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
        text = f"The env's own Python, {self.python} (pid {self.process.pid}), {how}."
        if not self.has_answered:
            raise errors.Error(f"{text} It had not yet made the env. It must be a Python from 3.8 on.")
        if in_a_worker is None:
            raise errors.WorkerDied(text)
        os.write(in_a_worker.last_words, f"{text}\n".encode())
        if status < 0:
            with contextlib.suppress(OSError, ValueError):
                signal.signal(-status, signal.SIG_DFL)
            os.kill(os.getpid(), -status)
        os._exit(max(status, 1))

    def close(self) -> None:
        """Waits until the env is closed. A request that was given up is interrupted first."""
        if self.is_waiting and self._end.alive:
            self.process.send_signal(signal.SIGRTMIN)
        self._end()

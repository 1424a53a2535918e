"""envring's errors, and how an env's own exception crosses from its worker to the trainer."""

import contextlib
import contextvars
import itertools
import sys
import traceback
import warnings
from collections.abc import Iterator

from envring import _core
from envring._core import Fault
from envring._shared import pickling


class Error(Exception):
    """The base of envring's own errors."""

    __module__ = "envring"


class WorkerDied(Error):
    """A worker process ended. The pool can only be closed."""

    __module__ = "envring"


class StepTimeout(Error):
    """An env took longer than `step_timeout`. Its step stays pending."""

    __module__ = "envring"


class ServerGone(Error):
    """The server cannot be reached, has ended, or has stopped the pool."""

    __module__ = "envring"


class PoolTooLarge(Error, MemoryError):
    """The pool does not fit in memory."""


class NoSuchPool(Error, LookupError):
    """The daemon has no pool of that name."""


class NotNative(Error, ValueError):
    """`backend="native"` was asked for envs that only run in Python."""

    reason = ""  # the message without its advice

    @classmethod
    def because(cls, reason: str) -> "NotNative":
        error = cls(f'{reason}. Use backend="auto" or "python".')
        error.reason = reason
        return error


class UnfitEnv(Error, ValueError):
    """An env cannot take the place of another in its pool."""


class NotActions(ValueError, TypeError):
    """What was given as actions is not even a sequence. The replaced classes raise TypeError."""


class NeedsPython(Error, AttributeError):
    """A pool with no Python env behind it was asked for something that only a Python env has."""


class WorkerTraceback(Exception):
    """The `__cause__` of an env's exception: where in its worker it was raised."""


def pack(error: BaseException, where: str, courier: pickling.Courier = pickling.to_trainer) -> tuple[str, bytes]:
    """In a worker: the text and the pickle from which `unpack` makes the exception again."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    # In order of fidelity. A class may have a constructor that pickle cannot call, hold something
    # that cannot be pickled, or not be importable by the trainer.
    forms: list[object] = [error, (type(error), error.args, vars(error)), (type(error), error.args, {})]
    forms += [(cls, (str(error),), {}) for cls in type(error).__mro__[:-1]]
    pickles = []
    for form in forms:
        with contextlib.suppress(Exception):
            pickles.append(courier.dumps(form))
    return f"{where} raised:\n{trace}", courier.dumps((where, str(error), pickles))


def unpack(text: str, packed: bytes, note: str | None = None) -> Exception:
    """In the trainer: the env's exception, with its own type if that is possible. `note` says where it is from."""
    where, message, pickles = pickling.loads(packed)
    for data in pickles:
        try:
            error = pickling.loads(data)
            if isinstance(error, tuple):
                cls, args, attributes = error
                error = cls.__new__(cls)
                error.args = args
                vars(error).update(attributes)
            elif str(error) != message and "0x" not in message:
                continue  # the class's constructor has built the message a second time
        except Exception:
            continue
        # SystemExit and the like would end the trainer, and hide why.
        if not isinstance(error, Exception):
            break
        error.__cause__ = WorkerTraceback(text)
        limit = _core.limit_behind(error.errno) if isinstance(error, OSError) and type(error.errno) is int else ""
        error.__notes__ = [*getattr(error, "__notes__", ()), note or f"Raised by {where}{limit}."]
        return error
    return Error(text)


def from_refusal(fault: int, text: str, packed: bytes) -> Exception:
    """The exception for a Failure that has no class in C++."""
    if fault == Fault.EnvRaised:
        return unpack(text, packed)
    kinds = {Fault.NoMemory: PoolTooLarge, Fault.NoSuchPool: NoSuchPool, Fault.NoSuchEnv: NotNative}
    return kinds.get(fault, Error)(text)


def describe_value(value: object) -> str:
    """The value's repr and shape, for an error about what an env returned."""
    shape = getattr(value, "shape", (len(value),) if isinstance(value, list | tuple) else None)
    return " ".join(f"{value!r:.80}".split()) + ("" if shape is None else f", of shape {tuple(shape)}")


_collected: contextvars.ContextVar[list[str] | None] = contextvars.ContextVar("collected", default=None)


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Within this block, this thread's warn() only adds its text to the list."""
    texts: list[str] = []
    token = _collected.set(texts)
    try:
        yield texts
    finally:
        _collected.reset(token)


def warn(text: str) -> None:
    """Issues a RuntimeWarning that no filter can turn into an error, since an error would lose a step's results."""
    if (texts := _collected.get()) is not None:
        return texts.append(text)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    ours = itertools.takewhile(lambda name: name.partition(".")[0] in ("envring", "contextlib"), modules)
    try:
        warnings.warn(text, RuntimeWarning, stacklevel=1 + len(list(ours)))
    except RuntimeWarning as warning:
        warnings.showwarning(warning, RuntimeWarning, __file__, 0)

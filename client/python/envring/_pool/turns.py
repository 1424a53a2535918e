"""Lets threads share a pool, though a call may come in two halves, such as step_async and step_wait.

No lock is held between the halves, since the second may never come. A thread that finds another's call
begun waits for its outcome and sets that aside, for the second half to pick up.
"""

from collections.abc import Callable
from threading import get_ident
from typing import Any, NoReturn

from envring._client import TurnLock

# What kind of call it is, the thread that began it, and what waits for its outcome, given a timeout.
Begun = tuple[str, int, Callable[..., Any]]


def _outcome_of(finish: Callable[..., Any]) -> Callable[..., Any]:
    try:
        outcome = finish(None)
    except Exception as error:

        def fail(*_: Any, error: Exception = error) -> NoReturn:
            raise error

        return fail
    return lambda *_: outcome


class Turns:
    """Tracks which thread has begun a call. The methods need `lock`. The first half of a call sets `begun`."""

    def __init__(self) -> None:
        self.lock = TurnLock()
        self.begun: Begun | None = None
        self.aside: dict[int, Begun] = {}  # calls whose outcomes were set aside, by thread
        self.moves = 0  # grows with the steps, resets and restores of Gymnasium's face

    def make_way(self) -> str | None:
        """Frees the pool of another thread's call. Returns the kind of call that this thread has begun."""
        me, begun = get_ident(), self.begun
        if begun is not None and begun[1] != me:
            kind, thread, finish = begun
            self.begun = None
            try:
                self.aside[thread] = (kind, thread, _outcome_of(finish))
            except BaseException:
                self.begun = begun
                raise
        own = self.begun or self.aside.get(me)
        return own[0] if own else None

    def take(self, kind: str) -> Callable[..., Any] | None:
        """Returns the function that finishes a begun call of this `kind`, or None if there is none.

        The second half of a call need not be in the thread of the first.
        """
        begun = self.begun
        if self.aside:
            begun = self.aside.get(get_ident()) or begun or next(iter(self.aside.values()))
        if begun is None or begun[0] != kind:
            return None
        if begun is self.begun:
            self.begun = None
        else:
            del self.aside[begun[1]]
        return begun[2]

    def abandon(self) -> None:
        """Forgets this thread's call, which will have no second half. The pool drops its results at its next use."""
        self.aside.pop(get_ident(), None)
        if self.begun is not None and self.begun[1] == get_ident():
            self.begun = None

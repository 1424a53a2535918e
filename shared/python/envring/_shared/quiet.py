"""Silences warnings in one thread.

warnings.catch_warnings() swaps the filters of the whole process, so two threads in it leave the wrong ones behind.
"""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any


class _InThisThread:
    """Takes the place of a filter's pattern for messages."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, _message: str) -> bool:
        return self.thread == threading.get_ident()


@contextlib.contextmanager
def ignoring(category: type[Warning] = Warning) -> Iterator[None]:
    filters: Any = warnings.filters
    entry = ("ignore", pattern := _InThisThread(), category, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.thread = None  # another thread may have copied the filters meanwhile
        with contextlib.suppress(ValueError):
            filters.remove(entry)

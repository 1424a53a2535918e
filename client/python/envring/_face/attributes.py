"""Attributes that a user's subclass may still set for itself, which a property would forbid."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Computed(Generic[T]):
    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, _cls: Any = None) -> T:
        return self if instance is None else self._compute(instance)  # type: ignore[return-value]

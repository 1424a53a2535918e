"""Programs choose their keywords by a constructor's signature, so a subclass that adds one must show them all."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def extending(base: Callable[..., Any]) -> Callable[[Function], Function]:
    """Decorates a function of (self, *args, added keywords, **keywords), which passes the rest on to `base`."""

    def decorate(function: Any) -> Any:
        signature = inspect.signature(base)
        added = (one for one in inspect.signature(function).parameters.values() if one.kind is one.KEYWORD_ONLY)
        parameters = {one.name: one for one in (*signature.parameters.values(), *added)}
        function.__signature__ = signature.replace(parameters=sorted(parameters.values(), key=lambda one: one.kind))
        return function

    return decorate

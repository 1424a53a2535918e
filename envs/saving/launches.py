"""Tells the settings that differ from launch to launch of one run, such as a job's number, from those of the run."""

import ast
import collections
import dataclasses
import functools
import inspect
import re
import types
from typing import Any

from envring._shared.imports import tree_of

_OF_NUMBERS = frozenset({"job", "jobid", "pid", "port", "stamp", "timestamp"})
_OF_TEXTS = _OF_NUMBERS | {
    "address", "dir", "exp", "experiment", "folder", "host", "log", "logdir", "logs", "out", "outdir", "output", "run",
    "save", "url", "video",
}  # fmt: skip
_STAMP = re.compile(r"\d{5}|\d+[-_:]\d+[-_:]\d+|[0-9a-f]{8}")


@dataclasses.dataclass(frozen=True)
class ForACheckpoint:
    """How an env is saved for a run that resumes in another launch."""

    may_vary: bool  # whether it may be made otherwise there, so that every attribute must be saved
    arguments_may_vary: bool  # whether its function may draw the constructor's arguments
    unchecked: frozenset[str] = frozenset()


def is_of_the_launch(name: Any, value: Any) -> bool:
    words = re.split(r"[\W_]", str(name).rpartition(".")[2].lower())
    if isinstance(value, str):
        return not _OF_TEXTS.isdisjoint(words) or bool(_STAMP.search(value))
    return not _OF_NUMBERS.isdisjoint(words)


def constructors_of(cls: type) -> list[Any]:
    found = (vars(base).get("__init__") for base in cls.__mro__)
    return [one for one in found if type(one) is types.FunctionType]


def stored_as_given(cls: type) -> set[str]:
    """The attributes to which a constructor assigns one of its arguments, unchanged, and nothing else."""
    return {name for constructor in constructors_of(cls) for name in _stored_by(constructor)}


@functools.lru_cache(256)
def _stored_by(constructor: Any) -> list[str]:
    try:
        nodes = list(ast.walk(tree_of(inspect.getsource(constructor))))
    except (OSError, SyntaxError):
        return []
    stores = [node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store)]
    given = inspect.signature(constructor).parameters.keys() - {getattr(node, "id", "") for node in stores}
    counts = collections.Counter(getattr(node, "attr", "") for node in stores)
    pairs: list[tuple[Any, Any]] = [(one.target, one.value) for one in nodes if isinstance(one, ast.AnnAssign)]
    pairs += [(target, one.value) for one in nodes if isinstance(one, ast.Assign) for target in one.targets]
    for target, value in pairs:  # the list grows, for an assignment of tuples
        pairs += zip(getattr(target, "elts", ()), getattr(value, "elts", ()), strict=False)
    named = (target.attr for target, value in pairs if hasattr(target, "attr") and getattr(value, "id", "") in given)
    return [name for name in named if counts[name] == 1]

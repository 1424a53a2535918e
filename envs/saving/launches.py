"""Tells the settings that differ from launch to launch of one run, such as a job's number, from those of the run."""

import ast
import collections
import contextlib
import dataclasses
import functools
import inspect
import os
import re
import sys
import tempfile
import time
import types
from typing import Any

from envring._shared.imports import tree_of

# Only names that mean nothing else: a wrong refusal says how to go on, but a wrong match gives another run's weights.
_NUMBER = re.compile(r"(base_?)?port|pid|(job|run)_?id")
_TEXT = re.compile(
    r"host(name)?|log|(job|run)_?(id|name)"
    r"|(\w+_)?(checkpoint|log|monitor|out|output|result|save|tensorboard|video)s?_?(dir|folder)"
    r"|(log|monitor|out|output|save|video)_?(file|path)"
)
_STARTED = time.time()
_DAY = 24 * 3600
_LAST_HOURS = {
    time.strftime("%y%m%d%H", clock(_STARTED + offset))
    for clock in (time.gmtime, time.localtime)
    for offset in range(-_DAY, 3601, 3600)
}


@dataclasses.dataclass(frozen=True)
class ForACheckpoint:
    """How an env is saved for a run that resumes in another launch."""

    may_vary: bool  # whether it may be made otherwise there, so that every attribute must be saved
    arguments_may_vary: bool  # whether its function may draw the constructor's arguments
    unchecked: frozenset[str] = frozenset()


def is_named_for_the_launch(name: Any, value: Any) -> bool:
    names = _TEXT if isinstance(value, str | os.PathLike) else _NUMBER
    return bool(names.fullmatch(str(name).rpartition(".")[2].lower().lstrip("_")))


def _is_a_time_stamp(text: str) -> bool:
    """Whether it has the date and hour, or the Unix time, of a moment in the day before this launch."""
    digits, seconds = re.sub(r"\D", "", text), re.findall(r"(?<!\d)\d{10}", text)
    return any(hour in digits for hour in _LAST_HOURS) or any(abs(int(one) - _STARTED) < _DAY for one in seconds)


def without_the_launch(text: str) -> str | None:
    """The text with no time stamp, and no folder that depends on the job. None for a file that this launch has made."""
    text = re.sub(r"\d(\d|[-_:.T ]\d)*", lambda run: "TIME" if _is_a_time_stamp(run[0]) else run[0], text)
    if not os.path.isabs(text):
        return text
    homes = (os.getenv("SLURM_TMPDIR"), tempfile.gettempdir(), sys.prefix, os.path.abspath(os.curdir))
    home = max((one for one in homes if one and text.startswith(one + os.sep)), key=len, default=None)
    if home is None:
        return text
    with contextlib.suppress(OSError, ValueError):
        if os.path.getmtime(text) < _STARTED:
            return os.path.relpath(text, home)
    return None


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

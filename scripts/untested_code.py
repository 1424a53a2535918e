"""Prints a line for envs/stack/tested_code.txt for each installed function that a native layer relies on and it lacks.

With --sources it prints their code too. docs/contributing.md says when a line may be added.
"""

import contextlib
import inspect
import itertools
import pydoc
import sys
from typing import Any
from unittest import mock

import gymnasium as gym
from envring._envs.families import registry
from envring._envs.stack import recognition, tested_code
from envring._envs.wrappers import known
from envring._shared.imports import codes_in
from gymnasium.wrappers.utils import RunningMeanStd


def classes_of_envs() -> list[Any]:
    """And those of the known wrappers."""
    for package in registry.LIBRARIES:
        pydoc.locate(package)  # it may register envs
    entries = (spec.entry_point.replace(":", ".") for spec in gym.registry.values() if type(spec.entry_point) is str)
    names = {name for name in entries if name.startswith(registry.MODULES)}
    names |= {name for family in registry.FAMILIES for name in family.classes}
    found = []
    for name in sorted(names | known.KNOWN.keys()):
        try:
            cls = pydoc.locate(name)
        except pydoc.ErrorDuringImport:  # an env whose simulator is not installed
            continue
        if isinstance(cls, type) and not inspect.isabstract(cls):
            found.append(cls)
    return found


def is_known(cls: Any) -> bool:
    return recognition.full_name(cls) in known.KNOWN or registry.family_of(object.__new__(cls)) is not None


def functions_relied_on() -> list[Any]:
    every = classes_of_envs()
    classes, functions = list(filter(is_known, every)), []
    for cls in classes:
        if issubclass(cls, gym.Wrapper) and len(list(codes_in(cls.__init__.__code__))) > 1:
            functions.append(cls.__init__)  # it makes functions that a step calls
        if listener := vars(sys.modules[cls.__module__]).get("ContactDetector"):
            functions += [listener.BeginContact, listener.EndContact]
    methods = [(RunningMeanStd, "update"), *itertools.product(classes, ("step", "reset"))]
    with mock.patch.object(recognition, "check_tested", functions.append):
        for cls in every:
            if found := registry.part_of(core := object.__new__(cls)):
                found[0].plan_for(core)
        for cls, method in methods:
            with contextlib.suppress(recognition.StaysInPython):
                recognition.follow(object.__new__(cls), [], method)
    return list(dict.fromkeys(functions))


if __name__ == "__main__":
    for function in functions_relied_on():
        if not tested_code.has(function.__code__):
            source = inspect.getsource(function.__code__)
            print(f"{function.__module__}.{function.__qualname__} {tested_code.digest_of(source)}")
            print(source * ("--sources" in sys.argv), end="")

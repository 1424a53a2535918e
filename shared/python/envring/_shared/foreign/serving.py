"""Holds one env in its own Python, and answers for it.

A request is the name of a method of Served, and its arguments. An answer is "step" and its five results, True and a
value, or False and a failure: the names of the exception's classes, its message, and its traceback.
"""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import random
import signal
import sys
import traceback
from typing import Any

import numpy as np
from envring._shared.foreign import making, wire
from envring._shared.foreign.old_gym import Translation

# What the libraries' wrappers that every env has keep from step to step.
_WRAPPERS = {"TimeLimit": ("_elapsed_steps",), "OrderEnforcing": ("_has_reset",), "PassiveEnvChecker": ()}
_STREAMS = ("np_random", "_np_random", "_np_random_seed")
_MOST_ITEMS = 32_768


def _is_small_and_plain(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, set, dict):
        items = [*value, *value.values()] if type(value) is dict else value
        return depth < 8 and len(value) <= _MOST_ITEMS and all(_is_small_and_plain(one, depth + 1) for one in items)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind not in "OV" and value.size <= _MOST_ITEMS
    return type(value) in wire.SCALARS


def _owns_its_contents(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.flags.owndata
    items = value.values() if type(value) is dict else value
    return type(value) in (dict, list, set) and all(np.isscalar(item) or item is None for item in items)


class Served:
    """A path is a list of steps from the env: a name for an attribute, or a tuple of one key.

    It may also start with the number of a held object.
    """

    def __init__(self, sender: wire.Sender) -> None:
        self._sender = sender
        self.layers: list[Any] = []
        self._held: dict[int, Any] = {}

    def make(self, *arguments: Any) -> dict[str, Any]:
        env = Translation(making.make(*arguments))
        self.layers, self.step, self.reset, self.render = env.layers, env.step, env.reset, env.render
        return env.describe()

    def _holder_of(self, name: str) -> Any:
        """A wrapper of gym's passes on what is read from it, but not what is set."""
        own = (layer for layer in self.layers if name in getattr(layer, "__dict__", ()) or hasattr(type(layer), name))
        return next(own, None)

    def _find(self, path: list[Any]) -> Any:
        if type(path[0]) is int:
            found, path = self._held[path[0]], path[1:]
        else:
            holder = self._holder_of(path[0])
            found = self.layers[0] if holder is None else holder
        for step in path:
            found = found[step[0]] if type(step) is tuple else getattr(found, step)
        return found

    def get(self, path: list[Any]) -> tuple[str | None, Any, int]:
        """None and the value, or what keeps it here and whether it can be called. Then its number."""
        value = self._find(path)
        try:
            self._sender.pack(value)
        except wire.CannotCross as error:
            return f"{error.path} is a {error.args[0]}", callable(value), id(value)
        return None, value, id(value)

    def hold(self, paths: list[list[Any]]) -> list[int]:
        """Holds these objects in place of the earlier ones, and returns their numbers."""
        found = list(map(self._find, paths))
        self._held = {id(value): value for value in found}
        return list(map(id, found))

    def held(self) -> tuple[dict[int, Any], list[int]]:
        """The held objects, and those of them that the env can no longer change: it has let go of them."""
        self._held[0] = object()
        counts = {number: sys.getrefcount(self._held[number]) for number in self._held}
        del self._held[0]
        alone = (number for number in self._held if counts[number] == counts[0])
        return self._held, [number for number in alone if _owns_its_contents(self._held[number])]

    def call(self, path: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any], numbers: list[int]) -> Any:
        """Each argument's number is that of the held object which it stands for, or 0. Holds all under 1 and on."""
        values = [self._held.get(*pair) for pair in zip(numbers, (*args, *kwargs.values()))]
        result = self._find(path)(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))
        self._held.update(enumerate((result, *values), 1))
        return result

    def set(self, path: list[Any], value: Any, force: bool, numbers: list[int] | None = None) -> bool:
        if numbers:  # as in call()
            value = self._held[1] = self._held.get(numbers[0], value)
        holder = self._find(path[:-1]) if path[:-1] else self._holder_of(path[0])
        if holder is None and not force:
            return False
        if type(path[-1]) is tuple:
            holder[path[-1][0]] = value
        else:
            setattr(self.layers[0] if holder is None else holder, path[-1], value)
        return True

    def remove(self, path: list[Any]) -> None:
        self._find(path[:-1]).pop(path[-1][0], None)

    def refill(self, path: list[Any], value: Any) -> None:
        wire.refill(self._find(path), value)

    def files(self) -> list[str]:
        """The sources of the packages that the layers come from, and of whatever is imported but not installed."""
        homes = {cls.__module__.split(".")[0] for layer in self.layers for cls in type(layer).__mro__}
        libraries = tuple(os.path.dirname(os.path.abspath(path)) + "/" for path in (os.__file__, making.__file__))
        paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
        return [
            os.path.abspath(path)
            for name, path in paths.items()
            if isinstance(path, str) and path.endswith(".py")
            if name.split(".")[0] in homes or not (path.startswith(libraries) or "-packages/" in path)
        ]

    def plain_attributes(self) -> dict[tuple[int, str], Any]:
        each = ((depth, getattr(layer, "__dict__", {})) for depth, layer in enumerate(self.layers))
        return {(depth, name): own[name] for depth, own in each for name in own if _is_small_and_plain(own[name])}

    def set_plain_attribute(self, key: tuple[int, str], value: Any) -> None:
        vars(self.layers[key[0]])[key[1]] = value

    # Only this Python reads the pickles below.
    def save_streams(self) -> bytes:
        own = getattr(self.layers[-1], "__dict__", {})
        streams = {name: own[name] for name in _STREAMS if name in own}
        return pickle.dumps((streams, np.random.get_state(), random.getstate()))

    def load_streams(self, pickled: bytes) -> None:
        streams, numpys, pythons = pickle.loads(pickled)
        vars(self.layers[-1]).update(streams)
        np.random.set_state(numpys)
        random.setstate(pythons)

    def save(self) -> tuple[bytes, bytes]:
        fields: list[dict[str, Any]] = []
        for layer in self.layers:
            cls = type(layer)
            if hasattr(cls, "envring_save"):
                return pickle.dumps((fields, layer.envring_save())), self.save_streams()
            if cls.__name__ not in _WRAPPERS or cls.__module__.split(".")[0] not in ("gym", "gymnasium"):
                break
            fields.append({name: getattr(layer, name) for name in _WRAPPERS[cls.__name__]})
        raise TypeError(f"{cls.__name__} is in another Python, so it needs envring_save() and envring_load(state)")

    def load(self, pickled: bytes, streams: bytes) -> None:
        fields, state = pickle.loads(pickled)
        self.layers[len(fields)].envring_load(state)
        for layer, own in zip(self.layers, fields):
            vars(layer).update(own)
        self.load_streams(streams)


def _settle(numbers: dict[str, Any]) -> None:
    # A process that the env starts must not hide this one's end.
    for name in ("requests", "answers", "requests_file", "answers_file"):
        os.set_inheritable(numbers[name], False)
    os.register_at_fork(after_in_child=lambda: os.dup2(numbers["requests"], numbers["answers"], False))
    for number in numbers["ignored"]:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.signal(numbers["interrupt"], signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    faulthandler.enable(numbers["last_words"])
    if numbers["trace"]:
        faulthandler.register(numbers["trace"], numbers["last_words"])
    with contextlib.suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with contextlib.suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write(numbers["name"])


def serve(numbers: dict[str, Any]) -> None:
    _settle(numbers)
    requests = wire.Receiver(numbers["requests"], numbers["requests_file"])
    answers = wire.Sender(numbers["answers"], numbers["answers_file"])
    served = Served(answers)
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        for name, *arguments in iter(requests.receive, None):
            try:
                result = getattr(served, name)(*arguments)
                answer = answers.pack_step(result[0], result[1:]) if name == "step" else answers.pack((True, result))
            except (Exception, SystemExit) as error:
                if isinstance(error, wire.CannotCross):
                    error.path = _name_for(name, error.path)
                classes = [cls.__name__ for cls in type(error).__mro__]
                is_a_key = isinstance(error, KeyError) and len(error.args) == 1
                text = str(error.args[0] if is_a_key else error)
                answer = answers.pack((False, (classes, text, traceback.format_exc())))
            answers.send(answer)
    signal.signal(numbers["interrupt"], signal.SIG_IGN)
    if served.layers and hasattr(served.layers[0], "close"):
        served.layers[0].close()


def _name_for(request: str, path: str) -> str:
    """`path` leads into the answer."""
    if request == "step":
        return f"the {('observation', 'reward', 'terminated', 'truncated', 'info')[int(path[1]) - 1]}{path[3:]}"
    return f"the {('observation', 'info')[int(path[4])]}{path[6:]}" if request == "reset" else f"the result{path[3:]}"

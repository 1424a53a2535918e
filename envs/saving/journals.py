"""Keeps what was done to an env whose simulator hides state, so that a snapshot can do it again."""

import abc
import copy
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from envring._envs.saving.errors import Unsaveable
from envring._envs.stack import switches
from envring._shared.patches import unpatched
from envring._stack import Tape

# A step, as Tape::Row in envs/stack/tape.h. Snapshots store these.
ROW = np.dtype([("stream", "<u8", 4), ("spare", "<u4", 2), ("action", "<f8", 4), ("type", "<u4"), ("size", "<u4")])
# Action types by the numbers of envring/env.h. The last is a Python int.
_ACTION_TYPES: dict[int, Any] = {5: np.int64, 11: np.float32, 12: np.float64, 64 + 5: int}
_ANY_SEED = np.random.SeedSequence(0)

_journals: weakref.WeakValueDictionary[int, "Journal"] = weakref.WeakValueDictionary()


def generator_with(state: Any) -> np.random.Generator:
    bits = np.random.PCG64(_ANY_SEED)
    bits.state = state
    return np.random.Generator(bits)


def _listen(core: Any, event: str, *arguments: Any) -> None:
    getattr(_journals[id(core)], f"on_{event}")(*arguments)


class Journal(abc.ABC):
    """A record of an env's steps, which begins anew at each reset.

    `base` is the library's class. The env may be an object of a subclass.
    """

    methods: ClassVar[tuple[str, ...]] = ("step", "reset")  # the env's methods whose calls are noted
    most_steps: ClassVar[int]  # on_full() is called after this many steps
    parts: tuple[str, ...]  # the env's attributes that only load() can give it
    settings: tuple[str, ...]  # the attributes that a step or a reset reads

    def __init__(self, core: Any, base: type) -> None:
        self.core, self.base = core, base
        self._leases = switches.install(base, self.methods)
        self._watched: dict[str, Any] = {}
        # What came before a step, besides its row: (that step's number, kind, *arguments).
        self._events: list[tuple[Any, ...]] = []
        self._has_begun = False
        self._tape = Tape(core, self.most_steps, _listen)

    @classmethod
    def of(cls, core: Any, base: type) -> "Journal":
        """The env's journal, which is kept for as long as anybody holds it."""
        return _journals.get(id(core)) or _journals.setdefault(id(core), cls(core, base))

    def _watch(self, attributes: dict[str, Any]) -> None:
        self._watched = attributes
        self._tape.watch(attributes)

    def _note_settings(self) -> None:
        own = vars(self.core)
        self._watch({name: own[name] for name in self.settings if name in own})
        self._events.append((self._tape.steps, "settings", self._watched))

    def on_reset(self, seed: Any, options: Any) -> None:
        self._tape.rows = b""
        self._events, self._has_begun = [], True
        self._note_settings()

    def on_step(self, action: Any, fits: bool) -> None:
        if self._tape.steps >= self.most_steps:
            self.on_full()
        if any(vars(self.core).get(name, ...) is not value for name, value in self._watched.items()):
            self._note_settings()
        if not fits:
            self._events.append((self._tape.steps, "action", copy.deepcopy(action)))

    @abc.abstractmethod
    def on_full(self) -> None:
        """Called at `most_steps` rows, and must drop some."""

    def save(self, checks: bool) -> dict[str, Any]:
        """The journal's content. `checks` says that unknown code may have reached the simulator. Raises Unsaveable."""
        generator = self.core._np_random
        if generator is not None and type(getattr(generator, "bit_generator", None)) is not np.random.PCG64:
            raise Unsaveable("its `np_random` is not NumPy's default generator")
        return {"rows": self._tape.rows, "events": list(self._events), "has_begun": self._has_begun}

    def load(self, saved: dict[str, Any]) -> None:
        self._tape.rows, self._events, self._has_begun = saved["rows"], list(saved["events"]), bool(saved["has_begun"])
        self._watch(dict.fromkeys(self.settings, ...))  # so that the next step notes all settings

    def _replay(self, env: Any, saved: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
        """Takes the steps on `env`. Yields the events that are the subclass's own, as (kind, *arguments)."""
        rows, step = np.frombuffer(saved["rows"], ROW), unpatched(self.base)["step"]
        if len(rows) > self.most_steps:
            raise ValueError("the saved episode is too long")
        events: dict[int, list[tuple[Any, ...]]] = {}
        for number, *event in saved["events"]:
            events.setdefault(number, []).append(tuple(event))
        generator = np.random.default_rng(_ANY_SEED)
        for number, row in enumerate([*rows, None]):
            action = _action_in(row) if row is not None and row["type"] else None
            for kind, *arguments in events.get(number, ()):
                if kind == "settings":
                    vars(env).update({name: arguments[0][name] for name in self.settings if name in arguments[0]})
                elif kind == "action":
                    (action,) = arguments
                else:
                    yield kind, *arguments
            if row is not None:
                generator.bit_generator.state, env._np_random = _stream_in(row), generator
                step(env, action)


def _action_in(row: Any) -> Any:
    kind = _ACTION_TYPES[row["type"]]
    return row["action"][: row["size"]].astype(kind) if row["size"] else kind(row["action"][0])


def _stream_in(row: Any) -> dict[str, Any]:
    (low, high, step_low, step_high), (has_spare, spare) = row["stream"].tolist(), row["spare"].tolist()
    words = {"state": high << 64 | low, "inc": step_high << 64 | step_low | 1}
    return {"bit_generator": "PCG64", "state": words, "has_uint32": bool(has_spare), "uinteger": spare}

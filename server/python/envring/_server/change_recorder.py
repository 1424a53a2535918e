"""Makes the entries of an env's record of changes, and applies them. See server/worker/recorded_envs.h.

A call that sets an attribute is kept as it is, since the attribute may be a property. Of any other call, the effect on
the env's objects is kept, since to make the call again could count, write or draw something twice.
"""

import contextlib
import dataclasses
import inspect
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from envring._envs import calls, multi_agent
from envring._envs.families import registry
from envring._envs.host import Host
from envring._envs.saving.anchors import Anchor
from envring._envs.saving.changes import Changes, Picture
from envring._envs.saving.layers import state_names
from envring._envs.stack.layers import core_of, layers, wrappers_of
from envring._envs.stack.recognition import bits
from envring._shared import pickling
from envring._shared.foreign.envs import ForeignEnv

_HAND_OVER = "hand-over"  # as RecordedEnvs::kHandOver
_STREAMS = ("_np_random", "_np_random_seed", "np_random")


@dataclasses.dataclass
class _Entry:
    request: bytes | None = None
    effects: list[bytes] = dataclasses.field(default_factory=list)
    streams: dict[str, Any] = dataclasses.field(default_factory=dict)
    simulators: list[Any] = dataclasses.field(default_factory=list)  # from each family's hand_over()
    abroad: tuple[Any, ...] = ()  # a request for the env's own Python


def _root_of(path: str) -> str:
    return re.split(r"[.\[]", path, maxsplit=1)[0]


def _is_a_space(anchor: Anchor) -> bool:
    """A space makes its generator on first use."""
    return isinstance(anchor.get(), gym.Space)


def _home_of_streams(env: gym.Env) -> dict[str, Any]:
    core = core_of(env)
    return getattr(core.parallel_env.unwrapped if type(core) is multi_agent.Team else core, "__dict__", {})


def _state_of(obj: Any, home_of_streams: dict[str, Any]) -> set[str]:
    """The places in `obj` that belong to the episode."""
    if any(obj is home_of_streams.get(name) for name in _STREAMS):
        return {""}
    return state_names(obj).union(_STREAMS if getattr(obj, "__dict__", None) is home_of_streams else ())


class ChangeRecorder:
    def __init__(self, host: Host, entries: dict[str, bytes | None]) -> None:
        """It puts new entries into `entries`, by their keys. None drops an entry."""
        self._host, self._entries = host, entries
        self._first: dict[int, Picture] = {}  # of each env's wrappers, as they were made

    @contextlib.contextmanager
    def recording(self, index: int, request: calls.Request) -> Iterator[None]:
        if setting := request.setting():
            yield
            key = f"Set by {type(request).__name__} {setting[0]!a}"
            try:
                self._entries[key] = pickle.dumps(_Entry(pickling.to_trainer.dumps_copy(request)))
            except Exception:  # it holds descriptors, so the trainer repeats it
                self._entries[key] = None
        elif self._runs_a_method(index, request):
            with self._recording_abroad(core_of(self._host.envs[index])), self._recording_effects(index):
                yield
        else:
            yield

    @contextlib.contextmanager
    def _recording_abroad(self, core: Any) -> Iterator[None]:
        """Of an env in another Python, what is set from here is kept, and what changes in plain attributes."""
        if not isinstance(core, ForeignEnv):
            yield
            return
        before = core.envring_ask("plain_attributes")
        with core.envring_noting() as requests:
            try:
                yield
            finally:
                for key, value in core.envring_ask("plain_attributes").items():
                    if key not in before or bits(value) != bits(before[key]):
                        requests.append(("set_plain_attribute", key, value))
                for request in (one for one in requests if one[1][0] not in _STREAMS):
                    self._entries[f"abroad {request[1]!a}"] = pickle.dumps(_Entry(abroad=request))

    @contextlib.contextmanager
    def _recording_effects(self, index: int) -> Iterator[None]:
        if graph := self._host.graph_of(index):
            before = (changes := Changes(graph)).picture()
            try:
                yield
            finally:
                # The env's own stream is left out, since a new worker must not repeat the old episodes.
                home = _home_of_streams(self._host.envs[index])
                state = {anchor.path: _state_of(anchor.get(), home) for anchor in graph.anchors()}
                for (path, name), change in changes.since(before).items():
                    if name not in state.get(path, ()):
                        self._entries[f"{path!a} {name!a}"] = change and pickle.dumps(_Entry(effects=[change]))
        else:
            yield

    def _runs_a_method(self, index: int, request: calls.Request) -> bool:
        if not isinstance(request, calls.Method) or request.renders():
            return False
        # The attribute is looked up without running a property, which the call itself will run.
        found = (inspect.getattr_static(layer, request.name, ...) for layer in layers(self._host.envs[index]))
        member = next((one for one in found if one is not ...), print)  # a __getattr__() may give a method
        return callable(member) or isinstance(member, classmethod)

    def _handed_over(self, index: int) -> Callable[[Anchor], bool]:
        graph = self._host.graph_of(index)
        assert graph is not None
        roots = {anchor.path for anchor in map(graph.find, wrappers_of(self._host.envs[index])) if anchor}
        return lambda anchor: _root_of(anchor.path) in roots or anchor.kind == "stream" or _is_a_space(anchor)

    def prepare_to_hand_over(self, index: int) -> None:
        """Call it right after the env is made."""
        if graph := self._host.graph_of(index):
            self._first[index] = Changes(graph).picture(self._handed_over(index))

    def drop(self, index: int) -> None:
        self._first.pop(index, None)

    def hand_over(self, index: int) -> None:
        """Adds what the next episode depends on: the random streams, and what the wrappers have learnt or counted.

        Large values stay behind, since one of them may be the leak. So does all of a wrapper that cannot be pickled.
        """
        env, entry = self._host.envs[index], _Entry()
        entry.streams = {name: value for name, value in _home_of_streams(env).items() if name in _STREAMS}
        entry.simulators = [family.hand_over(core_of(env)) for family in registry.FAMILIES]
        if graph := self._host.graph_of(index):
            changes = Changes(graph).since(self._first[index], self._handed_over(index), only_small=True)
            broken = {_root_of(path) for (path, _), change in changes.items() if change is None}
            entry.effects = [change for (path, _), change in changes.items() if change and _root_of(path) not in broken]
        if isinstance(core := core_of(env), ForeignEnv):
            entry.abroad = "load_streams", core.envring_ask("save_streams")
        self._entries[_HAND_OVER] = pickle.dumps(entry)

    def apply(self, index: int, change: bytes, note: Callable[[int, calls.Request], None]) -> None:
        """`note` gets a request that is made again."""
        entry, env = pickle.loads(change), self._host.envs[index]
        if entry.request is not None:
            (request := pickling.loads(entry.request)).answer(env)
            note(index, request)
        if graph := self._host.graph_of(index):
            for effect in entry.effects:
                Changes(graph).apply(effect)
        _home_of_streams(env).update(entry.streams)
        if entry.abroad:
            core_of(env).envring_ask(*entry.abroad)
        for family, handed in zip(registry.FAMILIES, entry.simulators, strict=False):
            if handed is not None:
                family.take_over(core_of(env), handed)

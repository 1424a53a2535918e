"""Which envs are known to give the same results when several share a process."""

import collections
import enum
import itertools
import os
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs import multi_agent
from envring._envs.calls import Request
from envring._envs.families import registry
from envring._envs.sharing.footprints import footprint
from envring._envs.sharing.unchanged import SELF_CONTAINED, holds_only_known, is_unchanged_class
from envring._envs.stack.layers import layers
from envring._envs.stack.recognition import bits, is_plain
from envring._envs.wrappers import formulas
from envring._shared import imports
from envring._shared.patches import unpatched
from envring._shared.pickling import MAIN_NAMES

_CHANGEABLE = (list, dict, set, bytearray, collections.deque, random.Random, np.random.Generator, np.random.RandomState)
# Attributes that only say how a layer was made. No step reads them.
_RECORDS = frozenset({
    "_cached_spec", "_ezpickle_args", "_ezpickle_kwargs", "_metadata", "_saved_kwargs", "metadata", "spec",
})  # fmt: skip
# What several envs may hold, since none of them writes to it.
_ONLY_READ = (gym.Space, np.dtype, enum.Enum, bytes, types.ModuleType)


def _settings_of(module: Any) -> list[Any]:
    """What all of a module's envs share: its attributes, and those of its classes."""
    own = [value for value in vars(module).values() if isinstance(value, type) and value.__module__ == module.__name__]
    items = (item for members in (vars(module), *map(unpatched, own)) for item in members.items())
    return [(name, repr(value) if is_plain(value) else id(value)) for name, value in items if name[:2] != "__"]


def _stack_of(env: gym.Env) -> list[Any]:
    return list(multi_agent.wrapped_by(env.parallel_env) if type(env) is multi_agent.Team else layers(env))


def _has_global_noise(layer: Any) -> bool:
    """Noise in the actions of MPE's agents comes from NumPy's global stream."""
    agents = (
        vars(layer)["world"].agents if type(layer).__module__.startswith("mpe2.") and "world" in vars(layer) else ()
    )
    return any(agent.u_noise or agent.c_noise for agent in agents)


class Packing:
    """Watches the envs that one worker builds. Make it before the first."""

    def __init__(self, watches: bool = True) -> None:
        """Unless it `watches`, it allows nothing, and costs nothing."""
        self._settings: dict[str, list[Any]] = {}  # of each self-contained module, before any env function ran
        if watches:
            imports.for_each_imported(SELF_CONTAINED, self._note_settings)
        names = (*imports.own_files(), *MAIN_NAMES) if watches else ()
        own = (sys.modules[name] for name in names if name in sys.modules)
        self._globals = {id(vars(module)): dict(vars(module)) for module in own}
        self._formulas: list[tuple[Any, Any]] = []  # each with its terms as its own env function left them
        self._held: dict[int, Any] = {}
        self._metadata: dict[int, str] = {}
        self._is_safe = self._watches = watches
        self._variables: dict[str, str] | None = None  # as the first env function, with its imports, left them

    def run(self, env_fn: Callable[[], Any]) -> Any:
        """Calls an env function, and notes whether it leaves something behind for the next."""
        if not self._is_safe:
            return env_fn()
        with_torch = sys.modules.get("torch") is not None
        before, env = footprint(env_fn, with_torch), env_fn()
        earlier, self._variables = self._variables, dict(os.environ)
        is_unchanged = before is not None and before == footprint(env_fn, with_torch)
        self._is_safe = is_unchanged and earlier in (None, self._variables)
        return env

    def start_again(self) -> None:
        """Forgets the envs so far, to judge one that replaces one of them."""
        self._formulas, self._held, self._is_safe, self._variables = [], {}, self._watches, None

    def _note_settings(self, module: Any) -> None:
        self._settings.setdefault(module.__name__, _settings_of(module))

    def _has_changed_a_library(self, classes: set[type]) -> bool:
        """Whether an env function has set something in one of these classes or in its module."""
        homes = {base.__module__ for cls in classes for base in cls.__mro__} & self._settings.keys()
        return any(_settings_of(sys.modules[home]) != self._settings[home] for home in homes)

    def look_at(self, env: gym.Env) -> None:
        """Call it as soon as the env's function has returned."""
        self._is_safe = self._is_safe and self._is_safe_alone(env)

    def allows_sharing(self) -> bool:
        """Whether the envs so far give the results that a process for each would."""
        return self._is_safe and all(bits(formulas.prove(formula, [])) == terms for formula, terms in self._formulas)

    def _is_safe_alone(self, env: gym.Env) -> bool:
        stack, proven = _stack_of(env), list[Any]()
        if not all(map(is_unchanged_class, map(type, stack))):
            return False
        if env.render_mode == "human" or any(map(_has_global_noise, stack)):
            return False
        if not all(family.may_share_a_process(stack) for family in registry.FAMILIES):
            return False
        inner = [one for family in registry.FAMILIES for one in family.inner_objects(stack[-1])]
        classes = {one if isinstance(one, type) else type(one) for one in (*stack, *inner)}
        if not all(map(is_unchanged_class, classes)) or self._has_changed_a_library(classes):
            return False
        metadata = getattr(type(stack[-1]), "metadata", None)  # some constructors write to their class's
        if self._metadata.setdefault(id(metadata), repr(metadata)) != repr(metadata):
            return False
        stack += [one for one in inner if not isinstance(one, type)]
        values = [value for layer in stack for name, value in vars(layer).items() if name not in _RECORDS]
        if not all(holds_only_known(value, stack, proven) for value in values):
            return False
        self._formulas += [(formula, bits(formulas.prove(formula, []))) for formula in proven]
        only_read = [vars(layer).get("render_kwargs") for layer in stack]
        changeable = {
            id(value): value
            for value in (*stack, *values)
            if not (is_plain(value) or callable(value) or isinstance(value, _ONLY_READ))
            if not any(value is one for one in only_read)
        }
        is_own = self._held.keys().isdisjoint(changeable)
        self._held |= changeable
        return is_own and all(map(self._reads_only_earlier_globals, proven))

    def _reads_only_earlier_globals(self, formula: types.FunctionType) -> bool:
        """Whether no env function has set a global of the formula's, which other envs would then read too."""
        now = formula.__globals__
        if now is not getattr(sys.modules.get(now.get("__name__", "")), "__dict__", None):
            return True  # a copy that came with this env's function
        before = self._globals.get(id(now), {})
        read = (name for name in formula.__code__.co_names if name in now and now[name] is not np)
        return all(before.get(name, ...) is now[name] for name in read)


def refuse_code(env: gym.Env, request: Request, num_envs: int) -> None:
    """Raises if the request would put the user's code into a layer that was packed for having none."""
    name, value = request.setting() or ("", None)
    if not callable(value):
        return
    stack = _stack_of(env)
    if any(hasattr(layer, name) for layer in stack) and not holds_only_known(value, stack, []):
        raise ValueError(
            f"these envs share processes, since they ran only a library's code, so `{name}` cannot become a function "
            f"of yours. Pass workers={num_envs} to give each env a process, or a lower number if the function has no "
            "global state."
        )


def _changeable_in(value: Any, depth: int) -> Iterator[Any]:
    """The mutable objects in `value`. A view counts as the array that owns its data."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        yield value.base if isinstance(value.base, np.ndarray) else value
    elif isinstance(value, _CHANGEABLE):
        yield value
    if depth > 0 and isinstance(value, dict | list | tuple):
        for item in itertools.islice(value.values() if isinstance(value, dict) else value, 100):
            yield from _changeable_in(item, depth - 1)


def _users_attributes(layer: Any) -> list[tuple[str, Any]]:
    is_known = type(layer).__module__.startswith(SELF_CONTAINED)
    return [] if is_known else list(getattr(layer, "__dict__", {}).items())


def shared_data(envs: Mapping[int, gym.Env]) -> str | None:
    """A warning if a short look finds mutable data that envs share, and would not share in separate processes."""
    holders: dict[int, int] = {}
    for index, env in envs.items():
        attributes = (item for layer in layers(env) for item in _users_attributes(layer))
        for name, attribute in attributes:
            for value in _changeable_in(attribute, 2) if "metadata" not in name else ():
                if holders.setdefault(id(value), index) != index:
                    return (
                        f"envs {holders[id(value)]} and {index} share a worker, and their {name!r} holds one "
                        f"{type(value).__name__}, so each sees what the other changes. Copy it in the env's "
                        "function, make it read-only, or leave `workers` out."
                    )
    return None

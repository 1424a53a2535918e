"""Swaps an env for another in its live worker: for good, or as a *guest* that stays for one episode.

The old env is closed and freed before the new one is made, since simulators keep global state, and an OpenGL context
that is freed late deletes the objects of whichever context is current.
"""

import collections
import contextlib
import copy
import gc
import sys
import traceback
from typing import Any, NoReturn, Protocol

import gymnasium as gym
import numpy as np
from envring import _core
from envring._envs import calls
from envring._envs.host import Host
from envring._envs.saving.format import Fields
from envring._server import rebuilding
from envring._shared import errors, pickling
from envring._shared.source import EnvFn
from gymnasium.spaces.utils import is_space_dtype_shape_equiv


class Home(Protocol):
    """The worker, which holds the envs."""

    def first_function(self, index: int) -> EnvFn: ...

    def make_again(self, index: int, env_fn: EnvFn) -> gym.Env: ...

    def why_not_packed(self) -> str | None:
        """Why the env that was just made cannot stay in this process."""

    def put(self, index: int, env: gym.Env) -> None: ...

    def drop(self, index: int) -> gym.Env: ...


class _Gap(gym.Env):
    """Takes the place of an env that could not be made."""

    def step(self, action: Any) -> NoReturn:
        raise gym.error.ResetNeeded("this env was closed for a rebuild that failed, so it needs a reset")


def close(env: gym.Env, index: int) -> None:
    try:
        env.close()
    except BaseException:
        print(f"envring: env {index} raised in close():", file=sys.stderr)
        traceback.print_exc()


def _is_batched_alike(space: gym.Space, other: gym.Space) -> bool:
    with contextlib.suppress(NotImplementedError):
        return bool(space == other or is_space_dtype_shape_equiv(space, other))
    return False


class Swapper:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.guests: set[int] = set()  # gaps too
        self._gaps: set[int] = set()
        self._own: dict[int, bytes] = {}  # the functions that have replaced the first ones
        # What trainers have done to each of the pool's own envs: the attributes that they set, and a method's name.
        self._set: dict[int, dict[str, type[calls.SetAttr]]] = collections.defaultdict(dict)
        self._settings: dict[int, list[calls.Request]] = {}  # with their values, while the env is away
        self._parameters: dict[int, Fields] = {}  # likewise
        self._methods: dict[int, str] = {}
        self._spaces: dict[int, tuple[gym.Space, gym.Space]] = {}

    def rebuild(self, home: Home, index: int, env_fn: bytes, is_repeated: bool) -> None:
        self._swap(home, index, pickling.loads(env_fn), is_new=not is_repeated)
        self._own[index] = env_fn
        self._set.pop(index, None)
        self._settings.pop(index, None)
        self.guests.discard(index)

    def note(self, index: int, request: Any) -> None:
        """Takes a request that one of the pool's own envs has answered."""
        if setting := request.setting():
            self._set[index][setting[0]] = type(request) if isinstance(request, calls.SetAttr) else calls.SetWrapperAttr
        if request.has_run_a_method and not request.renders():
            self._methods[index] = request.name

    def history_of(self, index: int) -> tuple[str | None, bool]:
        return self._methods.get(index), index in self._own

    def before_reset(self, home: Home, index: int, env_fn: bytes | None) -> None:
        if env_fn is not None:
            self._swap(home, index, pickling.loads(env_fn), is_new=True)
        elif index in self.guests:
            self._bring_back(home, index)

    def before_call(self, home: Home, index: int, is_for_a_guest: bool) -> None:
        if index in (self._gaps if is_for_a_guest else self.guests):
            self._bring_back(home, index)

    def _bring_back(self, home: Home, index: int) -> None:
        own = pickling.loads(self._own[index]) if index in self._own else home.first_function(index)
        env = self._swap(home, index, own, is_new=False)
        self.guests.discard(index)
        for request in self._settings.pop(index):
            request.answer(env)
        made, had = self._parameters_of(index), self._parameters.pop(index)
        changed = (name for name in made if name in had and not np.array_equal(made[name], had[name]))
        self._host.schedule(index, {name: had[name] for name in changed})

    def _parameters_of(self, index: int) -> Fields:
        with contextlib.suppress(Exception):  # most envs have none
            return copy.deepcopy(self._host.parameters(index).values() | self._host.waiting(index))
        return {}

    def _swap(self, home: Home, index: int, env_fn: EnvFn, is_new: bool) -> gym.Env:
        self._leave_a_gap(home, index)
        gc.collect()
        _core.return_free_memory()  # or tens of MiB of the old env's stay with the worker, in holes of its heap
        with contextlib.nullcontext() if is_new else rebuilding.keeping_monitor_files():
            env = home.make_again(index, env_fn)
        if why := is_new and (self._why_unfit(index, env) or home.why_not_packed()):
            close(env, index)
            raise errors.UnfitEnv(f"the new env cannot take the place of env {index}: {why}")
        home.drop(index)
        home.put(index, env)
        self._gaps.discard(index)
        return env

    def _leave_a_gap(self, home: Home, index: int) -> None:
        if index not in self.guests:
            self._parameters[index] = self._parameters_of(index)
        old = home.drop(index)
        home.put(index, _Gap())
        if index not in self.guests:
            kinds = (pair for pair in self._set[index].items() if calls.HasAttr(pair[0]).answer(old))
            self._settings[index] = [kind(name, calls.get_attr(old, name)) for name, kind in kinds]
        self.guests.add(index)
        self._gaps.add(index)
        self._methods.pop(index, None)
        if index not in self._spaces:
            self._spaces[index] = old.observation_space, old.action_space
        if hasattr(old, "close"):
            close(old, index)

    def _why_unfit(self, index: int, env: gym.Env) -> str | None:
        observations, actions = self._spaces[index]
        if not _is_batched_alike(observations, env.observation_space):
            kind, ours, new = "observation", observations, env.observation_space
        elif actions != env.action_space:
            kind, ours, new = "action", actions, env.action_space
        else:
            return None
        return (
            f"its {kind} space is {new}, and the pool's is {ours}. The function must add the pool's wrappers too, and "
            "a task with other spaces needs a pool of its own."
        )

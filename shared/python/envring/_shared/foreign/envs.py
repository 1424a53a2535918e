"""Gymnasium envs that stand for an env in another Python, or for one of the old gym in this one."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from envring._shared.foreign import old_gym
from envring._shared.foreign.link import Link, find_python
from gymnasium import spaces

# Among an env's kwargs, these say where it runs, and under which wrappers there.
PYTHON, WRAPPERS = "envring.python", "envring.wrappers"


def _space_of(kind: str, parts: Any, dtype: str = "") -> gym.Space:
    if kind == "Dict":
        return spaces.Dict([(key, _space_of(*part)) for key, part in parts])
    if kind == "Tuple":
        return spaces.Tuple([_space_of(*part) for part in parts])
    if kind == "Text":
        return spaces.Text(parts["max_length"], min_length=parts["min_length"], charset=parts["characters"])
    given = {name: value for name, value in parts.items() if value is not None}
    return getattr(spaces, kind)(**given, **({"dtype": np.dtype(dtype)} if kind in ("Box", "MultiDiscrete") else {}))


class _StandIn(gym.Env):
    def _take(self, description: dict[str, Any], render_mode: str | None) -> None:
        self.observation_space = _space_of(*description["observation_space"])
        self.action_space = _space_of(*description["action_space"])
        self.metadata, self.render_mode = description["metadata"], description["render_mode"] or render_mode


class OldGymEnv(_StandIn):
    def __init__(self, env: Any, render_mode: str | None = None) -> None:
        self.gym_env, self._translation = env, old_gym.Translation(env)
        self._take(self._translation.describe(), render_mode or "rgb_array")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        return self._translation.reset(seed, options)

    def step(self, action: Any) -> Any:
        return self._translation.step(action)

    def render(self) -> Any:
        return self._translation.render(self.render_mode)

    def close(self) -> None:
        self.gym_env.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("gym_env"), name) if name[0] != "_" else super().__getattribute__(name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        holders = (one for one in (self, *self._translation.layers) if name in vars(one) or hasattr(type(one), name))
        if (holder := next(holders, self if force else None)) is not None:
            setattr(holder, name, value)
        return holder is not None


def translated(env: Any) -> Any:
    """The env, or what stands for it if it is one of gym's."""
    return OldGymEnv(env) if old_gym.is_a(env, "gym", "Env") and not isinstance(env, gym.Env) else env


def _fetch(link: Link, path: list[Any]) -> Any:
    why, value, number = link.ask("get", path)
    if why is not None:
        return (_FarFunction if value else _FarObject)(link, path, why)
    return link.loans.lend(path, value, number)


class _FarObject:
    """An object that stays in the env's Python. Its attributes and items are read and set there."""

    def __init__(self, link: Link, path: list[Any], why: str) -> None:
        vars(self).update(_link=link, _path=path, _why=why)

    def __getattr__(self, name: str) -> Any:
        return super().__getattribute__(name) if name[:2] == "__" else _fetch(self._link, [*self._path, name])

    def __setattr__(self, name: str, value: Any) -> None:
        self._link.set([*self._path, name], value)

    def __getitem__(self, key: Any) -> Any:
        return _fetch(self._link, [*self._path, (key,)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._link.set([*self._path, (key,)], value)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        name = "".join(f"[{step[0]!r}]" if type(step) is tuple else f".{step}" for step in self._path)
        raise TypeError(f"env{name}{self._why} in {self._link.python}, which cannot cross between two Pythons")


class _FarFunction(_FarObject):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._link.call(self._path, args, kwargs)


class ForeignEnv(_StandIn):
    """Reads, sets and calls what it does not have itself in the env's own Python."""

    copies = True  # whether step() gives new arrays, and not views that its next call overwrites
    _link: Link

    def __init__(self, python: Any, name: str, kwargs: dict[str, Any], wrappers: Sequence[Any]) -> None:
        vars(self).update(_link=Link(python), foreign_name=name)
        try:
            description = self._link.ask("make", name, kwargs, wrappers)
        except BaseException:
            self.close()
            raise
        self._take(description, kwargs.get("render_mode"))
        with contextlib.suppress(gym.error.Error):  # a path is no id
            self.spec = gym.envs.registration.EnvSpec(name, max_episode_steps=description["max_episode_steps"])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        super().reset(seed=seed)
        return self._link.ask("reset", seed, options)

    def step(self, action: Any) -> Any:
        return self._link.ask("step", action, copies=self.copies)

    def render(self) -> Any:
        return self._link.ask("render", self.render_mode)

    def close(self) -> None:
        self._link.close()

    def __getattr__(self, name: str) -> Any:
        return super().__getattribute__(name) if name[:2] == "__" or name == "_link" else _fetch(self._link, [name])

    def __setattr__(self, name: str, value: Any) -> None:
        self.set_wrapper_attr(name, value)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if hasattr(type(self), name) or name in ("observation_space", "action_space"):
            super().__setattr__(name, value)
            return True
        return self._link.set([name], value, force)

    @property
    def np_random(self) -> Any:
        try:
            return _fetch(self._link, ["np_random"])
        except AttributeError:  # an old env need not have one
            return super().np_random

    @np_random.setter
    def np_random(self, value: Any) -> None:
        self._link.set(["np_random"], value)

    @contextlib.contextmanager
    def envring_noting(self) -> Iterator[list[tuple[Any, ...]]]:
        """Gives a list, which gets the requests that set something."""
        self._link.noted = []
        try:
            yield self._link.noted
        finally:
            self._link.noted = None

    def envring_ask(self, *request: Any) -> Any:
        """Calls a method of envring._shared.foreign.serving.Served."""
        return self._link.ask(*request)

    def envring_save(self) -> Any:
        return self.foreign_name, self._link.ask("save")

    def envring_load(self, state: Any) -> None:
        if state[0] != self.foreign_name:
            raise ValueError(f"the saved env is {state[0]}, and this one {self.foreign_name}")
        self._link.ask("load", *state[1])


def is_a_name(wrapper: Any) -> bool:
    return isinstance(wrapper[0] if type(wrapper) is tuple else wrapper, str)


def kwargs_for(python: Any, name: Any, wrappers: Sequence[Any]) -> tuple[dict[str, Any], list[Any]]:
    """Returns the kwargs that have an env run in that Python, and the wrappers that stay in this one."""
    if not isinstance(name, str):
        raise TypeError(f'with `python`, the env must be an id or "module:function", got {name!r:.80}')
    theirs: list[Any] = [(one, {}) if isinstance(one, str) else one for one in wrappers if is_a_name(one)]
    if not all(map(is_a_name, wrappers[: len(theirs)])) or not all(":" in one for one, _ in theirs):
        raise ValueError('wrappers for the env\'s own Python are named as "module:Class", and come before the others')
    path = os.path.expanduser(os.fspath(python))
    kwargs: dict[str, Any] = {PYTHON: find_python(path) if os.path.exists(path) else path}
    return kwargs | ({WRAPPERS: theirs} if theirs else {}), list(wrappers[len(theirs) :])

"""What a pool's envs are made from."""

import dataclasses
import functools
import gc
import hashlib
import types
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from envring._shared.agents import of_one_agent
from envring._shared.foreign import envs as foreign

EnvFn = Callable[[], gym.Env]

_SHARED_KINDS = {f"multiprocessing.{name}" for name in ("connection", "managers", "queues", "synchronize")} | {"socket"}


def make_env(target: Any, kwargs: dict[str, Any], wrappers: Sequence[Callable] = ()) -> gym.Env:
    """Makes one env under `wrappers`. `target` is an id, an EnvSpec or a function."""
    env: gym.Env
    if foreign.PYTHON in kwargs:
        kwargs = dict(kwargs)
        python, theirs = kwargs.pop(foreign.PYTHON), kwargs.pop(foreign.WRAPPERS, ())
        env = foreign.ForeignEnv(python, target, kwargs, theirs)
    else:
        env = foreign.translated(of_one_agent(target(**kwargs))) if callable(target) else gym.make(target, **kwargs)
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def make(id: str, *, python: Any, wrappers: Sequence[Any] = (), **kwargs: Any) -> gym.Env:
    """Makes one env that runs in another Python, from an id or "module:function". See docs/own-python.md."""
    where, ours = foreign.kwargs_for(python, id, wrappers)
    return make_env(id, kwargs | where, ours)


@dataclasses.dataclass
class Source(Sequence[EnvFn]):
    """A list of `env_fns`, and what a factory knows about them."""

    env_fns: Sequence[EnvFn]
    # Whether all functions call gym.make() in the same way, so that examining one env is enough.
    uniform: bool = False
    # With `uniform`: the seed that the first function gives its action space. Each later one gives the next number.
    action_seed: int | None = None
    # The id and the kwargs, if those describe the envs completely.
    recipe: tuple[str, Any] | None = None
    # What decides whether a named pool is the same, if that is not the recipe or the functions.
    identity: Any = None
    # Whether the envs run in another Python, so that making one leaves nothing in this one.
    is_foreign: bool = False

    @staticmethod
    def of(env_fns: Sequence[EnvFn]) -> "Source":
        if isinstance(env_fns, Source):
            return env_fns
        env_fns = list(env_fns)
        for env, env_fn in enumerate(env_fns):
            if not callable(env_fn):
                raise TypeError(f"`env_fns[{env}]` must be a function that makes an env, got {env_fn!r}")
        return Source(env_fns)

    def __len__(self) -> int:
        return len(self.env_fns)

    def __getitem__(self, index: Any) -> Any:
        return self.env_fns[index]

    def shares_objects(self) -> bool:
        """Whether a short look finds a socket, or a lock, queue or proxy of multiprocessing's, in the functions."""
        reached = [self.env_fns[0], self.env_fns[-1]]
        seen = set(map(id, reached))
        for value in reached:
            if type(value).__module__ in _SHARED_KINDS:
                return True
            for held in _held_by(value) if len(reached) < 2000 else ():
                if id(held) not in seen:
                    seen.add(id(held))
                    reached.append(held)
        return False

    def fingerprint(self) -> str:
        """A text that identifies the envs. Unlike a pickle, it is the same in each run of a script."""
        described = describe(list(self.env_fns) if self.identity is None else self.identity)
        return f"envs from code #{hashlib.sha256(described.encode()).hexdigest()[:12]}"


# The envs of a named pool that is taken as it is.
EXISTING = Source(())


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *named]
    return [] if isinstance(value, type | types.ModuleType) else gc.get_referents(value)[:100]


def describe(value: Any, depth: int = 0) -> str:
    """A text of the value that is the same in each run of a script."""

    def each(values: Any) -> list[str]:
        return [describe(item, depth + 1) for item in values]

    if isinstance(value, type | types.ModuleType) or depth > 10:
        return getattr(value, "__name__", type(value).__name__)
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, list | tuple):
        return str(each(value))
    if isinstance(value, dict | set | frozenset):
        return str(sorted(each(value.items() if isinstance(value, dict) else value)))
    if isinstance(value, functools.partial):
        return str(each([value.func, value.args, value.keywords]))
    if isinstance(value, types.CodeType):
        return str(each([value.co_code, value.co_consts, value.co_names]))
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        names = value.__code__.co_names if value.__module__ == "__main__" else ()
        used = [value.__globals__.get(name) for name in names]
        return str(each([value.__code__, value.__defaults__, value.__kwdefaults__, cells, used]))
    if isinstance(value, types.MethodType):
        return str(each([value.__func__, value.__self__]))
    if isinstance(value, gym.Space):  # its attributes would include its random generator
        return repr(value)
    if hasattr(value, "__dict__"):
        return type(value).__name__ + describe(vars(value), depth + 1)
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text

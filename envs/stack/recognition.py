"""What it takes to trust that an object's step() is the one that a native layer was written from."""

import collections
import dataclasses
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from envring._envs.stack import tested_code
from envring._shared import patches
from envring._shared.imports import codes_in, names_in, package_of

# The libraries whose functions a known class may call, besides its own.
_LIBRARIES = ("copy", "functools", "gymnasium", "numpy", "rl_zoo3", "sb3_contrib", "stable_baselines3")
CLOCKS = ("t", "t_start", "episode_start_time", "episode_times", "time_queue")


class StaysInPython(Exception):
    """A layer cannot run natively, and the text says why. That is `surprising` if the class is one that we know."""

    def __init__(self, reason: str, surprising: bool = True, remedy: str = "") -> None:
        super().__init__(reason)
        self.surprising, self.remedy = surprising, remedy


@dataclasses.dataclass
class Plan:
    """How a native layer steps one object: the arguments of Step::configure() in envs/stack/step.h."""

    layer: str
    watches: list[Any]
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    calls_python: StaysInPython | None = None  # why a part of each step still runs in Python
    variety: tuple[Any, ...] = ()  # envs of one class and one variety need only one check
    leases: list[patches.Lease] = dataclasses.field(default_factory=list)  # the patches that the layer needs


@dataclasses.dataclass(frozen=True)
class Part:
    """Methods of a library's base class that are native for all its subclasses, whose own code stays in Python."""

    base: type
    methods: tuple[str, str]  # "step", and the one that makes an observation
    text: str  # for explain()


@dataclasses.dataclass(frozen=True)
class Specimen:
    """An env on which a native layer is compared with the installed class."""

    make: Callable[[], Any]
    steps: int
    later_steps: int | None = None  # for further settings of the class, if fewer will do
    seed: int | None = 0
    episode_steps: int | None = None
    only_float32: bool = False  # whether the check must use only float32 actions
    hidden: Callable[[Any], Any] = lambda env: None  # returns the env's further state, which == compares


@dataclasses.dataclass(frozen=True)
class KnownWrapper:
    layer: str
    # Adds to the plan, or raises StaysInPython.
    prepare: Callable[[Any, Plan], None] = lambda wrapper, plan: None
    # The attributes that later steps depend on, for snapshots.
    state: tuple[str, ...] = ()
    # The arguments with which the installed class is checked, after the env.
    specimens: tuple[tuple[Any, ...], ...] = ((),)
    over: Callable[[], Any] | None = None  # makes the check's env, if that must give more than vectors
    counters: tuple[str, ...] = ()  # further attributes that change as it runs


def passive(*flags: str) -> Callable[[Any, Plan], None]:
    """Prepares a wrapper that only passes steps on, once these attributes are True."""
    return lambda wrapper, plan: plan.settings.update(flags=tuple(flag for flag in flags if flag in vars(wrapper)))


def full_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return isinstance(value, bool | int | float | str | np.number | np.bool_ | None)


def bits(value: Any) -> Any:
    """A form of `value` that is equal only if the types and all bits are. Clocks and other objects are left out."""
    if isinstance(value, dict):
        return [(key, bits(item)) for key, item in value.items() if key not in CLOCKS]
    if isinstance(value, list | tuple | collections.deque):
        return type(value), list(map(bits, value))
    if type(value).__name__ == "RunningMeanStd":
        return bits(vars(value))
    if isinstance(value, str | None) or not is_plain(value):
        return value if isinstance(value, str) else None
    array = np.asarray(value)
    return type(value), array.dtype, array.shape, repr(value) if array.dtype == object else array.tobytes()


def _methods(cls: type, name: str) -> Iterator[Any]:
    for base in cls.__mro__[:-1]:
        member = patches.original(base, name)
        function = member.fget if isinstance(member, property) else member
        if isinstance(member, staticmethod):
            function = inspect.unwrap(member)  # it may be under a cache
        if not callable(function):
            continue
        is_its_own = getattr(function, "__qualname__", None) == f"{base.__qualname__}.{name}"
        if not is_its_own or getattr(function, "__globals__", None) is not vars(sys.modules[base.__module__]):
            where = f" in {inspect.getfile(function)}" if isinstance(function, types.FunctionType) else ""
            raise StaysInPython(f"{base.__name__}.{name} has been patched{where}")
        yield function


def _modules_named_by(function: Any) -> list[dict[str, Any]]:
    """The globals of the modules of its own package that a function names, as in `seeding.np_random`."""
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    modules = (module for module in named if type(module) is types.ModuleType)
    return [vars(module) for module in modules if package_of(module.__name__) == package_of(function.__module__)]


def _check_unpatched(called: types.FunctionType, name: str, home: dict[str, Any], package: str) -> None:
    if package_of(called.__globals__.get("__name__", "")) not in (package, *_LIBRARIES):
        raise StaysInPython(f"{home['__name__']}.{name} has been patched in {inspect.getfile(called)}")


def check_tested(function: Any) -> None:
    if not tested_code.has(function.__code__):
        raise StaysInPython(
            f"{function.__qualname__} in {inspect.getfile(function)} is not of a version that the C++ was tested with",
            remedy="Upgrade envring, or install one of the versions that docs/install.md lists.",
        )


def follow(layer: Any, watches: list[Any], method: str = "step") -> list[str]:
    """Returns the names that the method may read, and adds its class and functions to `watches`.

    Raises StaysInPython if any code that it may run has been replaced, or is of an unknown version.
    """
    cls, names = type(layer), {method: None}
    watches.append(cls)
    functions = list(_methods(cls, method))
    for function in functions:
        check_tested(function)
        for name in names_in(function.__code__):
            if name in names or name == "render":
                continue
            names[name] = None
            functions += _methods(cls, name)
            for home in (function.__globals__, *_modules_named_by(function)):
                if isinstance(called := home.get(name), types.FunctionType):
                    _check_unpatched(called, name, home, package_of(function.__module__))
                    watches.append((home, name))
                    is_near = called.__globals__ is function.__globals__ or ".envs." in called.__module__
                    functions += [called] * is_near
    for name in vars(layer):
        if name in names and callable(getattr(cls, name, None)):
            raise StaysInPython(f"{cls.__name__}.{name} has been replaced on the env")
    return list(names)


def _own_closure(wrapper: Any, attribute: str, plan: Plan) -> dict[str, Any] | None:
    """The closure variables of a function that the wrapper's constructor made, or None if it was replaced."""
    function = vars(wrapper).get(attribute)
    plan.watches.append((vars(wrapper), attribute))
    made = codes_in(type(wrapper).__init__.__code__)
    if type(function) is not types.FunctionType or not any(function.__code__ is code for code in made):
        return None
    check_tested(type(wrapper).__init__)
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells}


def own_function(wrapper: Any, plan: Plan, attribute: str = "func") -> dict[str, Any]:
    closure = _own_closure(wrapper, attribute, plan)
    if closure is None:
        raise StaysInPython(f"{type(wrapper).__name__}.{attribute} has been replaced on the env")
    return closure


def watched(holder: Any, name: str, plan: Plan) -> Any:
    if name not in vars(holder):
        raise StaysInPython(f"{type(holder).__name__}.{name} is computed, and a step reads it", False)
    plan.watches += [type(holder), (vars(holder), name)]
    return vars(holder)[name]

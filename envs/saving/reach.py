"""What code names, read from its instructions and without running it."""

import contextlib
import dis
import functools
import importlib.util
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from envring._envs.saving.machinery import is_machinery
from envring._envs.saving.object_kinds import module_of
from envring._shared.imports import codes_in, names_in

# From Python 3.14 on, a class's annotations are a function, which captures the class's own __dict__.
UNFOLLOWED = ("render", "__repr__", "__annotate__", "__annotate_func__")
_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__call__")
_MOST_ITEMS = 256


class Names(NamedTuple):
    """The names in some code, and in its inner functions."""

    chains: list[tuple[Any, ...]]  # each global or captured variable, with the attributes and keys that follow it
    only_formatted: frozenset[str]  # those chains, with dots, that it only puts into f-strings
    globals: list[str]
    imports: list[str]  # with the dots of a relative import
    stored: frozenset[str]  # the globals and the attributes that it assigns
    all: list[str]


def _is_a_subscript(one: dis.Instruction) -> bool:
    return one.opname == "BINARY_SUBSCR" or one.argrepr == "[]"


def _chain_at(instructions: list[dis.Instruction], place: int) -> tuple[tuple[Any, ...], bool]:
    """The variable at `place` with its keys, and whether an f-string takes the result."""
    chain = [instructions[place].argval]
    for one, following in itertools.pairwise(instructions[place + 1 : place + 12]):
        if one.opname in ("LOAD_ATTR", "LOAD_METHOD") or (one.opname == "LOAD_CONST" and _is_a_subscript(following)):
            chain.append(one.argval)
        elif not _is_a_subscript(one):
            return tuple(chain), (following if one.opname == "LOAD_CONST" else one).opname.startswith("FORMAT_")
    return tuple(chain), False


@functools.lru_cache(8192)
def names_of(code: types.CodeType) -> Names:
    every = [one for each in codes_in(code) for one in dis.get_instructions(each) if one.opname != "EXTENDED_ARG"]

    def places(*operations: str) -> list[int]:
        return [place for place, one in enumerate(every) if one.opname in operations]

    chains = [_chain_at(every, at) for at in places("LOAD_GLOBAL", "LOAD_DEREF")]
    return Names(
        [chain for chain, _ in chains],
        frozenset(".".join(map(str, chain)) for chain, _ in chains if (chain, False) not in chains),
        sorted({every[at].argval for at in places("LOAD_GLOBAL", "STORE_GLOBAL")}),
        ["." * every[at - 2].argval + every[at].argval for at in places("IMPORT_NAME")],
        frozenset(every[at].argval for at in places("STORE_GLOBAL", "STORE_ATTR")),
        sorted(names_in(code)),
    )


def modules_imported_by(function: Any) -> Iterator[str]:
    for name in names_of(function.__code__).imports:
        with contextlib.suppress(ImportError):
            yield importlib.util.resolve_name(name, function.__globals__.get("__package__"))


def function_in(member: Any) -> Any:
    kind = type(member)
    names = {property: "fget", functools.cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}
    return getattr(member, names[kind]) if kind in names else member


def captured_by(function: Any) -> dict[str, Any]:
    """The function's closure and its default arguments, by name."""
    code, found = function.__code__, dict(function.__kwdefaults__ or {})
    found.update(zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the cell is empty
            found[name] = cell.cell_contents
    return found


def named_by(function: Any) -> dict[str, Any]:
    """The values that the function takes from outside, by names such as "np.random.rand" or "args.size".

    Of a library's function, only what it has captured counts.
    """
    captured = captured_by(function)
    if is_machinery(str(function.__globals__.get("__name__"))):
        return captured
    found = {name: value for name, value in captured.items() if name not in function.__code__.co_freevars}
    for name, *keys in names_of(function.__code__).chains:
        if (value := captured.get(name, function.__globals__.get(name, ...))) is ...:
            continue
        for key in keys:
            inner = value if type(value) is dict else vars(value) if type(value).__dictoffset__ else {}
            if key not in inner:
                break
            name, value = f"{name}.{key}", function_in(inner[key])
        found[name] = value
    return found


def _members_of(cls: type) -> list[tuple[str, Any]]:
    members = ((name, function_in(member)) for base in cls.__mro__ for name, member in vars(base).items())
    return [(name, one) for name, one in members if type(one) is types.FunctionType and name not in UNFOLLOWED]


def called_from(first: Iterable[str], members: list[tuple[str, Any]]) -> list[Any]:
    """Those of the named functions that the `first` may call, directly or not, going by their names."""
    wanted = list(first)
    for next_name in wanted:
        called = (name for own, one in members if own == next_name for name in names_in(one.__code__))
        wanted += [name for name in dict.fromkeys(called) if name not in wanted]
    return [one for name, one in members if name in wanted]


def methods_of(cls: type, only_to_construct: bool = False) -> list[Any]:
    """The functions of the class and its bases, or only those that making an object of it may call."""
    members = _members_of(cls)
    return called_from(_CONSTRUCTORS, members) if only_to_construct else [one for _, one in members]


def _parts_of(value: Any, only_to_construct: bool) -> Iterable[Any]:
    cls = type(value)
    if cls is types.FunctionType:
        return named_by(value).values()
    if cls is functools.partial:
        return value.func, value.args, value.keywords
    if cls in (types.MethodType, types.BuiltinMethodType):
        return getattr(value, "__func__", None), value.__self__
    if issubclass(cls, dict | list | tuple):
        return itertools.islice(dict.values(value) if issubclass(cls, dict) else value, _MOST_ITEMS)
    if issubclass(cls, type):
        if is_machinery(module_of(value)):
            return ()
        return *value.__bases__, *methods_of(value, only_to_construct)
    if cls is types.ModuleType:
        public = (one for name, one in vars(value).items() if not name.startswith("__"))
        return () if is_machinery(value.__name__) else public
    is_data = module_of(cls) in ("argparse", "types") or not is_machinery(module_of(cls))
    return cls, *(vars(value).values() if is_data and cls.__dictoffset__ else ())


def reach(
    starts: Iterable[Any], only_to_construct: bool = False, stops_at: Callable[[Any], bool] = lambda _: False
) -> list[Any]:
    """All that these values hold or name, and so on. With `only_to_construct`, a class only counts as called."""
    found, queue = dict[int, Any](), list(starts)
    for value in queue:
        if type(value) not in (int, float, str, bytes) and id(value) not in found:
            found[id(value)] = value
            queue += () if stops_at(value) else _parts_of(value, only_to_construct)
    return list(found.values())


def functions_in(values: Iterable[Any]) -> list[Any]:
    """Those of the values that are functions, and not a library's."""
    functions = (value for value in values if type(value) is types.FunctionType)
    return [one for one in functions if not is_machinery(str(one.__globals__.get("__name__")))]

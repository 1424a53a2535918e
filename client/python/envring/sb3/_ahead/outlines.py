"""What a callback's method names at every step, read from its source."""

import ast
import functools
import inspect
from typing import Any, NamedTuple

from envring._shared.imports import tree_of

# A name, and the attributes and constant keys that follow it. The method's first argument is named "self".
Path = tuple[Any, ...]

COUNTERS = ("n_calls", "num_timesteps")
TESTED = "in"  # ends the path of something in which a key is only looked for
_OPAQUE = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await, ast.ClassDef)


class Outline(NamedTuple):
    """It leaves out the body of each `if self.n_calls % period == 0` at the top level."""

    periods: list[tuple[str, int | str]]  # the counter, and a number or the name of an attribute
    paths: set[Path]  # apart from those that start with a local variable
    assigned: set[Path]
    goes_on: bool  # whether it always returns True


def _period_in(test: ast.expr, me: str) -> tuple[str, int | str] | None:
    match test:
        case ast.Compare(
            ast.BinOp(ast.Attribute(ast.Name(owner), counter), ast.Mod(), period), [ast.Eq()], [ast.Constant(0)]
        ) if owner == me and counter in COUNTERS:
            match period:
                case ast.Constant(int(number)):
                    return counter, number
                case ast.Attribute(ast.Name(owner), name) if owner == me:
                    return counter, name
    return None


def _path_from(node: Any, parents: dict[ast.AST, ast.AST]) -> tuple[Path, bool]:
    """Also says whether the path is assigned or deleted."""
    path: list[Any] = [node.id]
    while True:
        match parents.get(node), parents.get(parents.get(node, node)):
            case ast.Attribute(attr="get") as method, ast.Call(func, [ast.Constant(key), *_]) if func is method:
                return (*path, key), False
            case (ast.Attribute(inner, key) | ast.Subscript(inner, ast.Constant(key))) as outer, _ if inner is node:
                node, path = outer, [*path, key]
            case ast.Compare(_, [ast.In() | ast.NotIn()], [container]), _ if container is node:
                return (*path, TESTED), False
            case _:
                return tuple(path), not isinstance(node.ctx, ast.Load)


def _is_true(value: Any, nodes: list[Any], parents: dict[ast.AST, ast.AST]) -> bool:
    if not isinstance(value, ast.Name):
        return isinstance(value, ast.Constant) and value.value is True
    stores = [parents[one] for one in nodes if getattr(one, "id", "") == value.id and type(one.ctx) is ast.Store]
    return bool(stores) and all(type(one) is ast.Assign and _is_true(one.value, [], parents) for one in stores)


@functools.lru_cache(256)
def outline_of(function: Any, is_a_method: bool) -> Outline | None:
    """None if the source is lacking, or does what cannot be followed."""
    try:
        tree: Any = tree_of(inspect.getsource(function.__code__))
        definition = tree.body[0].body[0]
    except (OSError, SyntaxError):
        return None
    if type(definition) is not ast.FunctionDef or definition.name != function.__code__.co_name:
        return None
    me = definition.args.args[0].arg if is_a_method and definition.args.args else ""
    periods: list[tuple[str, int | str]] = []
    kept: list[ast.AST] = []
    for statement in definition.body:
        test = statement.test if isinstance(statement, ast.If) else None
        tests = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
        found = [period for one in tests if one and (period := _period_in(one, me))]
        periods += found[:1]
        kept += [statement.test, *statement.orelse] if found and isinstance(statement, ast.If) else [statement]
    nodes: list[Any] = [node for one in kept for node in ast.walk(one)]
    if any(isinstance(node, _OPAQUE) or getattr(node, "attr", "").startswith("__") for node in nodes):
        return None
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in names if not isinstance(node.ctx, ast.Load)} | set(function.__code__.co_varnames)
    uses = [_path_from(node, parents) for node in names if node.id == me or node.id not in own]
    uses = [(("self", *path[1:]) if path[0] == me else path, is_assigned) for path, is_assigned in uses]
    returns = [node.value for node in nodes if isinstance(node, ast.Return)]
    goes_on = isinstance(definition.body[-1], ast.Return) and all(_is_true(one, nodes, parents) for one in returns)
    return Outline(periods, {path for path, _ in uses}, {path for path, is_assigned in uses if is_assigned}, goes_on)

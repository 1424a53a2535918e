"""What a callback's method names at every step, read from its source."""

import ast
import functools
import inspect
from typing import Any, NamedTuple

from envring._envs.saving import reach
from envring._shared.imports import tree_of

# A name, and the attributes and constant keys that follow it. The method's first argument is named "self".
Path = tuple[Any, ...]

COUNTERS = ("n_calls", "num_timesteps")
TESTED = "in"  # ends the path of something in which a key is only looked for
_OPAQUE = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, ast.Yield, ast.YieldFrom, ast.Await, ast.ClassDef)
_DRAWING = ("bernoulli", "multinomial")  # a tensor's other methods that draw end with "_"
_IN_PLACE = ("copyto", "fill", "out", "partition", "place", "put", "putmask", "shuffle", "sort")


class Outline(NamedTuple):
    """It leaves out what runs only if `self.n_calls % period == 0`."""

    periods: list[tuple[str, int | Path]]  # each with its counter
    inherited: list[str]  # the methods that it calls through super()
    paths: set[Path]  # apart from those that start with a local variable
    assigned: set[Path]
    goes_on: bool  # whether it always returns True, if the inherited methods do
    may_write: bool  # to an array that it was given


class _Pruner(ast.NodeTransformer):
    def __init__(self, me: str, local_names: set[str]) -> None:
        self._me, self._local_names = me, local_names
        self.periods: list[tuple[str, int | Path]] = []
        self.inherited: list[str] = []

    def _notes_a_period(self, test: ast.expr, comparison: type, joint: type) -> bool:
        for part in test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, joint) else [test]:
            match part:
                case ast.Compare(
                    ast.BinOp(ast.Attribute(ast.Name(self._me), counter), ast.Mod(), given), [sign], [ast.Constant(0)]
                ) if counter in COUNTERS and isinstance(sign, comparison) and (period := self._period(given)):
                    self.periods.append((counter, period))
                    return True
        return False

    def _period(self, node: ast.expr) -> int | Path | None:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Attribute(ast.Name(self._me), name):
                return "self", name
            case ast.Name(name) if name not in self._local_names:
                return (name,)
        return None

    def visit_If(self, node: ast.If) -> Any:
        node.body = [] if self._notes_a_period(node.test, ast.Eq, ast.And) else node.body
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super"), []), name), [], []):
                self.inherited.append(name)
                return ast.Constant(name == "_on_step" or None)
            case ast.Call(ast.Name("hasattr"), [ast.Name(self._me), ast.Constant()]):
                return ast.Constant(None)
        return self.generic_visit(node)

    def prune(self, body: list[ast.stmt]) -> list[ast.stmt]:
        for place, statement in enumerate(body):
            match statement:
                case ast.If(test, [ast.Return() as early], []) if self._notes_a_period(test, ast.NotEq, ast.Or):
                    return list(map(self.visit, [*body[:place], ast.Expr(test), early]))
        return list(map(self.visit, body))


def _may_write(node: Any, me: str) -> bool:
    if isinstance(node, ast.AugAssign) or (isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)):
        target = ast.unparse(getattr(node, "target", node))
        return not target.startswith(f"{me}.") or target.startswith(f"{me}.locals")
    return getattr(node, "attr", getattr(node, "arg", "")) in _IN_PLACE


def _is_opaque(node: Any) -> bool:
    return isinstance(node, _OPAQUE) or getattr(node, "attr", "").endswith(("_", *_DRAWING))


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
    code = function.__code__
    pruner = _Pruner(me, {*code.co_varnames, *code.co_cellvars})
    body = pruner.prune(definition.body)
    nodes: list[Any] = [node for statement in body for node in ast.walk(statement)]
    if any(map(_is_opaque, nodes)):
        return None
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    own = {node.id for node in names if not isinstance(node.ctx, ast.Load)} | {*code.co_varnames}
    own -= {*code.co_freevars, *reach.names_of(code).globals}  # a comprehension may have one of those names too
    uses = [_path_from(node, parents) for node in names if node.id == me or node.id not in own]
    uses = [(("self", *path[1:]) if path[0] == me else path, is_assigned) for path, is_assigned in uses]
    returns = [node.value for node in nodes if isinstance(node, ast.Return)]
    return Outline(
        pruner.periods,
        pruner.inherited,
        {path for path, _ in uses},
        {path for path, is_assigned in uses if is_assigned},
        isinstance(body[-1], ast.Return) and all(_is_true(one, nodes, parents) for one in returns),
        any(_may_write(node, me) for node in nodes),
    )

"""How a fresh interpreter comes to the state that the trainer's main module has set up."""

import ast
import builtins
import dataclasses
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from envring._shared import errors

_IMPORTS = ast.Import | ast.ImportFrom


@dataclasses.dataclass
class Plan:
    """Each worker imports the script, as under multiprocessing, or else repeats some of its statements."""

    imported: bool = False
    statements: list[str] = dataclasses.field(default_factory=list)
    names: set[str] = dataclasses.field(default_factory=set)  # the globals that a worker gets in either way


def _is_guard(node: ast.AST) -> bool:
    """Whether `node` is an `if` that tells the trainer from a child."""
    words = ("id='__name__'", "current_process'", "parent_process'")
    return isinstance(node, ast.If) and any(word in ast.dump(node.test) for word in words)


def _running_lines(main: types.ModuleType) -> list[int]:
    """The script's lines that are running, from its top level inwards. Empty if the top level has ended."""
    frame, lines = sys._current_frames().get(threading.main_thread().ident or 0), []
    while frame is not None:
        if frame.f_globals is vars(main):
            lines.append(frame.f_lineno)
            if frame.f_code.co_name == "<module>":
                return lines[::-1]
        frame = frame.f_back
    return []


def _at_top_level(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _at_top_level(child)


def _binds(node: ast.stmt) -> set[str]:
    if isinstance(node, _IMPORTS):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return {part.id for part in _at_top_level(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _patches(node: ast.stmt, imported: set[str]) -> bool:
    """Whether the statement assigns to something inside an imported name."""
    for part in _at_top_level(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            while isinstance(part, ast.Attribute | ast.Subscript):
                part = part.value
            if isinstance(part, ast.Name) and part.id in imported:
                return True
    return False


def _is_repeatable(node: ast.stmt, known: set[str]) -> bool:
    """Whether `node` is a plain definition, or an assignment that calls nothing and reads only `known` names."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return not node.decorator_list
    parts = list(_at_top_level(node))
    reads = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
    return is_assignment and reads <= known and not any(isinstance(part, ast.Call) for part in parts)


def _statements_to_repeat(body: list[ast.stmt], path: str) -> list[ast.stmt]:
    imports: list[ast.stmt] = [node for node in body if isinstance(node, _IMPORTS)]
    imported = set().union(*map(_binds, imports)) - {"os", "sys"}  # a worker inherits changes to these two
    if not any(_patches(node, imported) for node in body):
        return imports
    repeated, known = [], set(dir(builtins))
    for node in body:
        if isinstance(node, _IMPORTS) or _is_repeatable(node, known):
            repeated.append(node)
            known |= _binds(node)
            continue
        known -= _binds(node)
        if _patches(node, imported):
            errors.warn(
                f"envring's workers do not repeat line {node.lineno} of {path}, which changes an imported module. "
                'If the envs depend on it, put the code that makes them under `if __name__ == "__main__":`.'
            )
    return repeated


def _bound_by_import(node: ast.AST) -> set[str]:
    if isinstance(node, _IMPORTS | ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign):
        return _binds(node)
    return set() if _is_guard(node) else set().union(*map(_bound_by_import, ast.iter_child_nodes(node)))


def plan() -> Plan:
    """Decides how workers get the script's globals.

    Importing a script that makes its pool outside a `__main__` guard would run it again.
    """
    main = sys.modules["__main__"]
    try:
        path = os.path.abspath(main.__file__ or "")
        with open(path, "rb") as file:
            tree = ast.parse(file.read())
    except (AttributeError, OSError, SyntaxError, ValueError):
        return Plan()
    if getattr(main.__spec__, "name", "").rpartition(".")[2] == "__main__":
        return Plan()  # multiprocessing does not import a package's __main__ either
    guards: list[Any] = [node for node in ast.walk(tree) if _is_guard(node)]
    lines = _running_lines(main)
    if not lines:  # in a child that has imported the script, or in a thread that has outlived it
        return Plan(True, [], _bound_by_import(tree)) if guards or main.__name__ == "__mp_main__" else Plan()
    if any(guard.lineno <= line <= guard.end_lineno for guard in guards for line in lines):
        return Plan(True, [], _bound_by_import(tree))
    repeated = _statements_to_repeat([node for node in tree.body if node.lineno < lines[0]], path)
    return Plan(False, list(map(ast.unparse, repeated)), set().union(*map(_binds, repeated)))

"""How a fresh interpreter comes to the state that the trainer's main module has set up."""

import ast
import builtins
import os
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from envring import _errors

_IMPORTS = ast.Import | ast.ImportFrom


def _is_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and all(word in ast.dump(node.test) for word in ("'__name__'", "'__main__'"))


def _running_line(main: types.ModuleType) -> int:
    """The line of the main module's top level that has led here, or zero."""
    frame, line = sys._current_frames().get(threading.main_thread().ident or 0), 0
    while frame is not None:
        if frame.f_globals is vars(main) and frame.f_code.co_name == "<module>":
            line = frame.f_lineno
        frame = frame.f_back
    return line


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
    """Whether it assigns to something inside an imported name."""
    for part in _at_top_level(node):
        if isinstance(part, ast.Attribute | ast.Subscript) and isinstance(part.ctx, ast.Store):
            while isinstance(part, ast.Attribute | ast.Subscript):
                part = part.value
            if isinstance(part, ast.Name) and part.id in imported:
                return True
    return False


def _is_repeatable(node: ast.stmt, known: set[str]) -> bool:
    """A definition, or an assignment that calls nothing and reads only what is repeated too."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return not node.decorator_list
    parts = list(_at_top_level(node))
    reads = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)}
    is_assignment = isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)
    return is_assignment and reads <= known and not any(isinstance(part, ast.Call) for part in parts)


def _statements_to_repeat(body: list[ast.stmt], path: str) -> list[ast.stmt]:
    imports: list[ast.stmt] = [node for node in body if isinstance(node, _IMPORTS)]
    imported = set().union(*map(_binds, imports)) - {"os", "sys"}  # whose settings a worker inherits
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
            _errors.warn(
                f"envring's workers do not repeat line {node.lineno} of {path}, which changes an imported module. "
                'If the envs depend on it, put the code that makes them under `if __name__ == "__main__":`.'
            )
    return repeated


def plan() -> tuple[dict[str, Any], list[str]]:
    """multiprocessing's way to import the main module, or else those of its statements that are safe to repeat.

    Importing a script that makes its pool outside a `__main__` guard would run it again.
    """
    main = sys.modules["__main__"]
    try:
        path = os.path.abspath(main.__file__ or "")
        with open(path, "rb") as file:
            body = ast.parse(file.read()).body
    except (AttributeError, OSError, SyntaxError, ValueError):
        return {}, []
    line = _running_line(main)
    if any(_is_guard(node) and node.lineno <= line <= (node.end_lineno or 0) for node in body):
        name = getattr(main.__spec__, "name", None)
        return {"init_main_from_name": name} if name else {"init_main_from_path": path}, []
    if getattr(main.__spec__, "name", "").endswith("__main__"):
        return {}, []
    return {}, list(map(ast.unparse, _statements_to_repeat([node for node in body if node.lineno < line], path)))

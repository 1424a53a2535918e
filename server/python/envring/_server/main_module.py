"""Whether a fresh interpreter can import the trainer's script, as multiprocessing's do, and what that gives it."""

import ast
import dataclasses
import sys
import threading
import types
from typing import Any


@dataclasses.dataclass(frozen=True)
class Script:
    imported: bool = False  # a notebook and a package's __main__ are not, here or under multiprocessing
    names: frozenset[str] = frozenset()  # the globals that the import binds
    modules: frozenset[str] = frozenset()  # those that it names as in `import a.b`


def _is_guard(node: ast.AST) -> bool:
    """Whether `node` is an `if` that tells the trainer from a child."""
    words = ("id='__name__'", "current_process'", "parent_process'")
    return isinstance(node, ast.If) and any(word in ast.dump(node.test) for word in words)


def _running_frames(main: types.ModuleType) -> list[types.FrameType]:
    """The frames from the caller's to the script's top level. Empty if that has ended."""
    frame, frames = sys._current_frames().get(threading.main_thread().ident or 0), []
    while frame is not None:
        frames.append(frame)
        if frame.f_globals is vars(main) and frame.f_code.co_name == "<module>":
            return frames
        frame = frame.f_back
    return []


def _may_have_another_guard(tree: ast.Module, guards: list[Any], frames: list[types.FrameType]) -> bool:
    """Whether the script, or a caller such as Sacred's automain, tests for "__main__" in some other way."""
    known = {id(node) for guard in guards for node in ast.walk(guard.test)}
    kinds = (ast.Assert, ast.Compare, ast.MatchValue)
    tests = (node for node in ast.walk(tree) if isinstance(node, kinds) and id(node) not in known)
    script = frames[-1].f_globals
    callers = (frame for frame in frames if frame.f_globals is not script and frame.f_globals is not globals())
    return any("'__main__'" in ast.dump(test) for test in tests) or any(
        "__main__" in frame.f_code.co_consts for frame in callers
    )


def _bound_by_import(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = (part for target in targets for part in ast.walk(target) if isinstance(part, ast.Name))
        return {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return set() if _is_guard(node) else set().union(*map(_bound_by_import, ast.iter_child_nodes(node)))


def find() -> Script | None:
    """Returns None if the script makes this pool outside a `__main__` guard, so that an import would run it again."""
    main = sys.modules["__main__"]
    try:
        with open(main.__file__ or "", "rb") as file:
            tree = ast.parse(file.read())
    except (AttributeError, OSError, SyntaxError, ValueError):
        return Script()
    if getattr(main.__spec__, "name", "").rpartition(".")[2] == "__main__":
        return Script()
    guards: list[Any] = [node for node in ast.walk(tree) if _is_guard(node)]
    if frames := _running_frames(main):
        lines = [frame.f_lineno for frame in frames if frame.f_globals is vars(main)]
        is_guarded = any(guard.lineno <= line <= guard.end_lineno for guard in guards for line in lines)
        if not is_guarded and _may_have_another_guard(tree, guards, frames):
            is_guarded, tree.body = True, [node for node in tree.body if (node.end_lineno or 0) < lines[-1]]
    else:  # in a child that has imported the script, or in a thread that has outlived it
        is_guarded = bool(guards) or main.__name__ == "__mp_main__"
    dotted = (alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names)
    return Script(True, frozenset(_bound_by_import(tree)), frozenset(dotted)) if is_guarded else None

"""What a fresh interpreter takes over from the trainer, so that envs are built as they would be there."""

import ast
import contextlib
import functools
import importlib
import multiprocessing.spawn
import os
import sys
import threading
import types
from typing import Any

import gymnasium as gym

from envring import _pickling
from envring._source import Source
from envring._worker.host import Host


def _load_and_call(pickled: bytes) -> gym.Env:
    return _pickling.loads(pickled)()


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


def _plan_for_main() -> tuple[dict[str, Any], list[str]]:
    """multiprocessing's way to import the main module, or else the import statements in it.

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
    imports = [node for node in body if isinstance(node, ast.Import | ast.ImportFrom) and node.lineno < line]
    return {}, [ast.unparse(node) for node in imports]


class Inheritance:
    """Made in the trainer, and pickled."""

    def __init__(self, source: Source, each_fresh: bool) -> None:
        self.each_fresh = each_fresh
        self.uniform = source.uniform
        self.preparation, self.imports = _plan_for_main()
        self.preparation.update(sys_path=list(sys.path), sys_argv=sys.argv, dir=os.getcwd())
        torch = sys.modules.get("torch")
        self.torch_seed = torch.initial_seed() if torch is not None else None

        # One pickle for each function, so that packed envs share none of their closures' objects.
        self.modules: set[str] = set()
        distinct = {id(env_fn): env_fn for env_fn in source}
        pickles = {key: _pickling.dumps(env_fn, self.modules) for key, env_fn in distinct.items()}
        self.env_fns = [pickles[id(env_fn)] for env_fn in source]

        self.registry: dict[str, tuple[str, bytes]] = {}
        for env_id, spec in gym.registry.items():
            # The package that registered an id would warn of it if it were imported later.
            package = spec.entry_point.partition(":")[0].partition(".")[0] if isinstance(spec.entry_point, str) else ""
            with contextlib.suppress(Exception):
                self.registry[env_id] = (package if package in sys.modules else "", _pickling.dumps(spec))

    def prepare(self) -> Host:
        """In the fresh interpreter. An error is kept for the workers to report."""
        try:
            multiprocessing.spawn.prepare(self.preparation)
        except BaseException as error:
            return Host(error)
        for statement in self.imports:
            with contextlib.suppress(Exception):
                exec(statement, {})
        packages = {package for env_id, (package, _) in self.registry.items() if env_id not in gym.registry}
        for module in sorted((self.modules | packages) - {"", *_pickling.MAIN_NAMES}):
            with contextlib.suppress(Exception):
                importlib.import_module(module)
        for env_id, (_, pickled) in self.registry.items():
            with contextlib.suppress(Exception):
                gym.registry[env_id] = _pickling.loads(pickled)
        return Host(Source([functools.partial(_load_and_call, data) for data in self.env_fns], self.uniform))

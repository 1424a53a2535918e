"""Which code is the user's own, what it names, and how to act on a module once it is imported."""

import ast
import importlib.abc
import importlib.util
import site
import sys
import sysconfig
import textwrap
import types
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_INSTALLED = (STANDARD_LIBRARY, *site.getsitepackages(), site.getusersitepackages())


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, wants: Callable[[str], bool], action: Callable[[Any], None]) -> None:
        self._wants, self._action, self._finding = wants, action, False

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._wants(fullname) or self._finding:
            return None
        self._finding = True
        try:
            spec: Any = importlib.util.find_spec(fullname)
        finally:
            self._finding = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_then_act(module: Any) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_then_act
        return spec


def when_imported(name: str, action: Callable[[Any], None]) -> Callable[[], None]:
    """Acts on the module, now or when it is imported. Returns a function that ends the wait."""
    watcher = _Watcher(name.__eq__, action)
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)
    return lambda: sys.meta_path.remove(watcher) if watcher in sys.meta_path else None


def for_each_imported(prefixes: tuple[str, ...], action: Callable[[Any], None]) -> None:
    """Acts on each module whose name has one of the prefixes, now or when it is imported."""
    for name in [name for name in list(sys.modules) if name.startswith(prefixes)]:
        action(sys.modules[name])
    sys.meta_path.insert(0, _Watcher(lambda name: name.startswith(prefixes), action))


def source_files() -> dict[str, str]:
    """The file of each imported module that has Python source, by the module's name."""
    paths = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: path for name, path in paths.items() if isinstance(path, str) and path.endswith(".py")}


def is_own(module: str, path: str) -> bool:
    """Whether the module is neither installed nor envring's."""
    return not path.startswith(_INSTALLED) and package_of(module) != "envring"


def own_files() -> dict[str, str]:
    return {name: path for name, path in source_files().items() if is_own(name, path)}


def package_of(module: str) -> str:
    return module.partition(".")[0]


def codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yields `code`, and the code of its inner functions, lambdas and comprehensions."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from codes_in(constant)


def names_in(code: types.CodeType) -> list[str]:
    return list(dict.fromkeys(name for each in codes_in(code) for name in each.co_names))


def tree_of(source: str) -> ast.Module:
    """Parses a function's source, which may be indented. The digests in tested_code.txt are of this tree."""
    return ast.parse("if True:\n" + textwrap.indent(source, " "))

"""The libraries' functions that native code is known to equal.

A rollout cannot show that: a release may change what an env does in a state that the rollout never reaches. So
tested_code.txt lists each function with a digest of every version that was compared with the C++.
"""

import ast
import functools
import hashlib
import inspect
import types
from pathlib import Path
from typing import Any

from envring._shared.imports import tree_of

TABLE = Path(__file__).with_suffix(".txt")
_WITHOUT_EFFECT = ("annotation", "kind", "returns", "type_comment")


def _is_a_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _outline(node: Any) -> Any:
    """What the code does, in a form that is the same in every version of Python."""
    if isinstance(node, list):
        return [_outline(one) for one in node if not _is_a_docstring(one)]
    if not isinstance(node, ast.AST):
        return node
    fields = () if isinstance(node, ast.JoinedStr) else ast.iter_fields(node)
    kept = ((name, value) for name, value in fields if name not in _WITHOUT_EFFECT and value not in (None, []))
    return type(node).__name__, [(name, _outline(value)) for name, value in kept]


def digest_of(source: str) -> str:
    """Comments, docstrings, annotations and layout make no difference."""
    return hashlib.sha256(repr(_outline(tree_of(source))).encode()).hexdigest()[:12]


@functools.cache
def digests() -> frozenset[str]:
    return frozenset(TABLE.read_text().split())


@functools.lru_cache(1024)
def has(code: types.CodeType) -> bool:
    try:
        return digest_of(inspect.getsource(code)) in digests()
    except (OSError, SyntaxError):
        return False

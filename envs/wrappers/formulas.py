"""Proves that a wrapper's function is only clips and arithmetic with constants, and finds its terms.

Its bytecode must run straight through, and reach nothing but numbers, arrays and np.clip. One call
with a stand-in for its argument then shows all that it ever does.
"""

import dis
import enum
import types
from collections.abc import Container
from typing import Any

import numpy as np

_STRAIGHT = (
    "BINARY_", "CALL", "COPY_FREE_VARS", "KW_NAMES", "LOAD_CONST", "LOAD_DEREF", "LOAD_FAST", "LOAD_SMALL_INT", "NOP",
    "PRECALL", "PUSH_NULL", "RESUME", "RETURN_VALUE", "STORE_FAST", "UNARY_NEGATIVE",
)  # fmt: skip
_ARITHMETIC = ("clip", "float32", "float64", "inf", "pi")
_ARRANGING = (
    "T", "array", "asarray", "ascontiguousarray", "astype", "concatenate", "copy", "divide", "expand_dims", "flatten",
    "flip", "fliplr", "flipud", "float16", "moveaxis", "ravel", "reshape", "rollaxis", "shape", "squeeze", "stack",
    "swapaxes", "transpose", "uint8",
)  # fmt: skip
_NUMBERS = (int, float, np.float32, np.float64)


class Operation(enum.IntEnum):
    """As in envs/wrappers/formula.h."""

    ADD, SUBTRACT, MULTIPLY, DIVIDE, AT_LEAST, AT_MOST = range(6)


Terms = list[tuple[int, Any]]


class _Trace:
    __array_ufunc__ = None  # so that an array on the left leaves the operation to us

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    def _then(self, operation: Operation, operand: Any) -> "_Trace":
        if type(operand) not in _NUMBERS and not (type(operand) is np.ndarray and operand.ndim > 0):
            raise TypeError
        return _Trace([*self.terms, (int(operation), operand)])

    def __add__(self, other: Any) -> "_Trace":
        return self._then(Operation.ADD, other)

    def __sub__(self, other: Any) -> "_Trace":
        return self._then(Operation.SUBTRACT, other)

    def __mul__(self, other: Any) -> "_Trace":
        return self._then(Operation.MULTIPLY, other)

    def __truediv__(self, other: Any) -> "_Trace":
        return self._then(Operation.DIVIDE, other)

    def __neg__(self) -> "_Trace":
        return self * -1

    def __rsub__(self, other: Any) -> "_Trace":
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def clip(self, min: Any = None, max: Any = None) -> "_Trace":
        if min is None and max is None:
            raise TypeError
        raised = self if min is None else self._then(Operation.AT_LEAST, min)
        return raised if max is None else raised._then(Operation.AT_MOST, max)

    def __array_function__(self, function: Any, _: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
        if function is not np.clip or arguments[0] is not self:
            return NotImplemented
        return self.clip(*arguments[1:], **{name.removeprefix("a_"): value for name, value in keywords.items()})


def _ingredients(
    function: types.FunctionType, watches: list[Any], kinds: tuple[str, ...], names: Container[str]
) -> list[Any]:
    """All that it can reach. Raises TypeError unless it has only these kinds of instructions, and these attributes."""
    watches += [function, *(function.__closure__ or ())]
    found = [cell.cell_contents for cell in function.__closure__ or ()]
    found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for instruction in dis.get_instructions(function):
        kind, name = instruction.opname, instruction.argval
        if kind == "LOAD_GLOBAL":
            watches.append((function.__globals__, name))
            found.append(float if name == "float" and name not in function.__globals__ else function.__globals__[name])
        elif kind in ("LOAD_ATTR", "LOAD_METHOD"):
            if name not in names:
                raise TypeError
        elif not kind.startswith(kinds) or (kind == "BINARY_OP" and instruction.argrepr.endswith("=")):
            raise TypeError
    return found


def prove(function: Any, watches: list[Any]) -> Terms | None:
    """None if it may do more. It adds what the terms depend on to `watches`."""
    if type(function) is not types.FunctionType:
        return None
    needed: list[Any] = []
    try:
        found = _ingredients(function, needed, _STRAIGHT, _ARITHMETIC)
        if not all(type(one) in (*_NUMBERS, np.ndarray, type(None)) or one is np or one is np.clip for one in found):
            return None
        terms = function(_Trace([])).terms
    except Exception:
        return None
    # An array may be changed in place, so nothing may have been computed from one.
    computed = {id(operand) for _, operand in terms if type(operand) not in (int, float)} - set(map(id, found))
    if computed and any(isinstance(one, np.ndarray) for one in found):
        return None
    watches += needed
    return terms or None


def is_stateless(function: Any) -> bool:
    """Whether it only picks, arranges and scales the parts of its argument."""
    try:
        found = _ingredients(function, [], (*_STRAIGHT, "BUILD_", "LIST_EXTEND"), _ARITHMETIC + _ARRANGING)
    except (AttributeError, KeyError, TypeError):
        return False
    return type(function) is types.FunctionType and all(
        one is np or one is float or type(one) in (*_NUMBERS, str, type(None)) for one in found
    )

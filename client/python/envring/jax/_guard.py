"""An operation that passes on its arguments. It refuses vmap and grad, and ties an object to each compiled program."""

from collections.abc import Sequence
from typing import Any, NoReturn

from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def _lower(context: Any, *arguments: Any, keeps: Any) -> Sequence[Any]:
    context.module_context.add_keepalive(keeps)
    return arguments


def _refuse_vmap(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("an envring.jax.Env cannot be used under vmap. Make one pool with more envs, and reshape its rows.")


def _refuse_grad(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("an env's step has no gradient. Pass its actions through jax.lax.stop_gradient().")


guard = Primitive("envring_guard")
guard.multiple_results = True
guard.def_impl(lambda *arguments, keeps: arguments)
guard.def_abstract_eval(lambda *arguments, keeps: arguments)
mlir.register_lowering(guard, _lower)
batching.fancy_primitive_batchers[guard] = lambda _, arguments, axes, keeps: (
    (guard.bind(*arguments, keeps=keeps), axes) if all(axis is None for axis in axes) else _refuse_vmap()
)
ad.primitive_jvps[guard] = _refuse_grad

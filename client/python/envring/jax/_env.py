"""envring.jax.Env."""

import contextlib
import functools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import VectorEnv
from jax.experimental import io_callback
from jax.extend import core

from envring import _client
from envring.jax._forms import Forms
from envring.jax._guard import guard
from envring.jax._host import Host

_REQUESTS = ("reset", "send", "recv", "step")  # as in client/bindings/xla/port.cc
_TOKEN = jax.ShapeDtypeStruct((), np.int32)
_trace_state = getattr(core, "get_opaque_trace_state", None) or jax.core.get_opaque_trace_state  # it has moved
jax.ffi.register_ffi_target("envring", _client.xla_handler(), platform="cpu")


def _is_on_the_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _let_runs_end(_port: _client.Port) -> None:
    """A program may still be running when its function is collected."""
    with contextlib.suppress(RuntimeError):  # its results have that error too
        jax.effects_barrier()


class Env:
    """Steps a Gymnasium vector env inside jax.jit.

    `infos` names the infos to give, with "/" between nested keys. A dict gives each a jax.ShapeDtypeStruct.
    Each method takes the token that the call before it gave, which keeps the calls in order.
    """

    def __init__(self, envs: VectorEnv, infos: Iterable[str] | Mapping[str, Any] = ("episode/r", "episode/l")) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(f"expected a Gymnasium vector env, as from envring.make_vec(), got {type(envs).__name__}")
        self.envs, self.num_envs = envs, envs.num_envs
        self.single_observation_space = envs.single_observation_space
        self.single_action_space = envs.single_action_space
        self._forms = Forms(envs, infos)
        self._host = Host(envs, self._forms)
        self._port = _client.Port(self._host, self._host.handle, list(self._forms.infos))
        self._spent: list[tuple[weakref.ref, Any]] = []  # tokens, and the traces that have used them
        self._jitted = jax.jit(self._trace, static_argnums=0, inline=True)
        weakref.finalize(self, _let_runs_end, self._port).atexit = False

    @property
    def token(self) -> jax.Array:
        """A token for the first call."""
        return jnp.zeros(_TOKEN.shape, _TOKEN.dtype)

    def reset(self, token: Any, seed: Any = None, mask: Any = None) -> tuple[jax.Array, tuple[Any, dict[str, Any]]]:
        """Resets the envs where `mask` is true, or all. `seed` is added to each env's id, or has one for each env."""
        mask = jnp.ones(self.num_envs, bool) if mask is None else jnp.asarray(mask)
        if mask.shape != (self.num_envs,) or mask.dtype != bool:
            raise ValueError(f"`mask` must be {self.num_envs} bools, got {mask.dtype} of the shape {mask.shape}")
        token, *results = self._call("reset", token, mask, *self._words_of(seed))
        return token, self._forms.nest_results(results, False)

    def step(self, token: Any, actions: Any) -> tuple[jax.Array, tuple[Any, ...]]:
        """Returns the next token, and (observations, rewards, terminated, truncated, infos)."""
        token, *results = self._call("step", token, *self._forms.flatten_actions(actions))
        return token, self._forms.nest_results(results, True)

    def send(self, token: Any, actions: Any) -> jax.Array:
        """Starts a step of all envs, and returns the next token."""
        return self._call("send", token, *self._forms.flatten_actions(actions))[0]

    def recv(self, token: Any) -> tuple[jax.Array, tuple[Any, ...]]:
        """Waits for the step that send() has started, and returns what step() does."""
        token, *results = self._call("recv", token)
        return token, self._forms.nest_results(results, True)

    def _words_of(self, seed: Any) -> list[Any]:
        """A seed in Python may have 64 bits, where JAX has 32."""
        if seed is None:
            return []
        is_traced = any(isinstance(one, jax.Array) for one in jax.tree.leaves(seed))
        array: Any = jnp.asarray(seed) if is_traced else np.asarray(seed)
        is_whole = jnp.issubdtype(array.dtype, jnp.integer) and (is_traced or array.min(initial=0) >= 0)
        if not is_whole or array.shape not in ((), (self.num_envs,)):
            raise ValueError(f"`seed` must be one integer from 0 to 2**64 - 1, or {self.num_envs}, got {seed!r:.80}")
        return [array] if is_traced else [(array.astype(np.uint64) >> shift).astype(np.uint32) for shift in (0, 32)]

    def _call(self, request: str, token: Any, *arguments: Any) -> list[jax.Array]:
        self._host.check_open()
        if getattr(token, "shape", None) != () or token.dtype != _TOKEN.dtype:
            raise TypeError(f"{request}() takes a token first: env.token, or what the last call gave")
        results = self._jitted(request, token, *arguments)
        if isinstance(results[0], jax.core.Tracer):
            self._spend(token)
        return results

    def _spend(self, token: Any) -> None:
        trace = _trace_state(None)
        self._spent = [(held, where) for held, where in self._spent[-64:] if held() is not None]
        if any(held() is token and where == trace for held, where in self._spent):
            raise ValueError("this token was used before, so the calls have no order. Use what the last call gave.")
        self._spent.append((weakref.ref(token), trace))

    def _serve(self, request: str, forms: list[Any], _token: Any, *arguments: Any) -> list[np.ndarray]:
        results = [np.zeros(form.shape, form.dtype) for form in forms]
        self._port.serve(_REQUESTS.index(request), list(map(np.array, arguments)), results[1:])
        return results

    def _trace(self, request: str, *arguments: Any) -> list[jax.Array]:
        forms = [_TOKEN, *(self._forms.results(request != "reset") if request != "send" else ())]
        arguments = guard.bind(*arguments, keeps=self)
        if not _is_on_the_cpu():
            return io_callback(functools.partial(self._serve, request, forms), forms, *arguments)
        call: Any = jax.ffi.ffi_call("envring", forms, has_side_effect=True)
        return call(*arguments, port=np.int64(self._port.number), request=np.int64(_REQUESTS.index(request)))

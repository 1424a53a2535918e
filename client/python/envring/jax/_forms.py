"""The arrays that a call takes and gives, as flat lists. client/bindings/xla/dense.h has their order."""

import functools
import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from envring._shared.spaces import Leaf, leaves_of, nest

_USUAL = {"episode/l": jax.ShapeDtypeStruct((), int)}


def pick(tree: Any, path: Iterable[Any]) -> Any:
    return functools.reduce(operator.getitem, path, tree)


def _leaves(space: Any, what: str) -> list[Leaf]:
    for leaf in (leaves := leaves_of(space)):
        if not leaf.kind:
            raise TypeError(f"the {what} space has a {type(leaf.space).__name__}, which no array of JAX's can hold")
    return leaves


class Forms:
    def __init__(self, envs: VectorEnv, infos: Iterable[str] | Mapping[str, Any]) -> None:
        if isinstance(infos, str):
            raise TypeError(f"`infos` must be a list of names, such as [{infos!r}]")
        self.num_envs, self.spaces = envs.num_envs, (envs.single_observation_space, envs.single_action_space)
        self.observations, self.actions = map(_leaves, self.spaces, ("observation", "action"))
        if not isinstance(infos, Mapping):
            infos = {name: _USUAL.get(name, jax.ShapeDtypeStruct((), float)) for name in infos}
        self.infos = {tuple(name.split("/")): like for name, like in infos.items()}
        # Gymnasium's own class shares one metadata among its instances.
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode")
        self.has_finals = mode in (AutoresetMode.SAME_STEP, AutoresetMode.SAME_STEP.value)

    def _rows(self, dtype: Any, shape: tuple[int, ...] = ()) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((self.num_envs, *shape), jax.dtypes.canonicalize_dtype(dtype))

    def results(self, is_a_step: bool) -> list[jax.ShapeDtypeStruct]:
        leaves, flag = [self._rows(leaf.dtype, leaf.shape) for leaf in self.observations], self._rows(bool)
        infos = [one for like in self.infos.values() for one in (self._rows(like.dtype, like.shape), flag)]
        if not is_a_step:
            return [*leaves, *infos]
        return [*leaves, self._rows(float), flag, flag, *infos, *([*leaves, flag, *infos] * self.has_finals)]

    def flatten_actions(self, actions: Any) -> list[jax.Array]:
        arrays = []
        for leaf in self.actions:
            name = "the actions" + "".join(f"[{key!r}]" for key in leaf.path)
            try:
                array = jnp.asarray(pick(actions, leaf.path))
            except (LookupError, TypeError, ValueError) as error:
                raise TypeError(f"{name} must be an array, with a row of {leaf.space} for each env") from error
            if array.shape != (shape := (self.num_envs, *leaf.shape)):
                raise ValueError(f"{name} must have the shape {shape}, got {array.shape}")
            if np.issubdtype(leaf.space.dtype, np.floating):
                is_usual = array.dtype in (np.float32, np.float64)
                array = array if is_usual else array.astype(self._rows(leaf.dtype).dtype)
            elif jnp.issubdtype(array.dtype, jnp.inexact):
                raise TypeError(f"{name} must be integers, since their space is {leaf.space}, got {array.dtype}")
            arrays.append(array)
        return arrays

    def _nest_infos(self, arrays: Iterator[jax.Array]) -> dict[str, Any]:
        infos: dict[str, Any] = {}
        for path in self.infos:
            value, mask, level = next(arrays), next(arrays), infos
            for key in path[:-1]:
                level[f"_{key}"] = mask | level.get(f"_{key}", False)
                level = level.setdefault(key, {})
            level.update({path[-1]: value, f"_{path[-1]}": mask})
        return infos

    def nest_results(self, flat: Iterable[jax.Array], is_a_step: bool) -> tuple[Any, ...]:
        arrays = iter(flat)
        observations, outcome = nest(self.spaces[0], arrays), [next(arrays) for _ in range(3 * is_a_step)]
        infos = self._nest_infos(arrays)
        if is_a_step and self.has_finals:
            infos["final_obs"] = nest(self.spaces[0], arrays)
            infos["_final_obs"] = infos["_final_info"] = next(arrays)
            infos["final_info"] = self._nest_infos(arrays)
        return observations, *outcome, infos

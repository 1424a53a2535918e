"""What `envring run` puts in the place of SuperSuit's concat_vec_envs_v1()."""

import functools
import pickle
from collections.abc import Callable
from typing import Any

import cloudpickle

from envring.pettingzoo._concat import ConcatVectorEnv, concat_vec_envs


class _AsInSuperSuit(ConcatVectorEnv):
    """SuperSuit's scripts expect the spaces of one row, and a list of infos."""

    def __init__(self, env_fns: list[Callable[[], Any]], workers: int) -> None:
        self._copies, self._per_worker = len(env_fns), -(-len(env_fns) // workers)
        super().__init__(env_fns, workers=workers)

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        if seed is not None:  # SuperSuit adds the number of the worker, and then that of the copy in it
            seed = [int(seed) + sum(divmod(copy, self._per_worker)) for copy in range(self._copies)]
        super().reset_async(seed, options)

    def _take_agents_spaces(self) -> None:
        super()._take_agents_spaces()
        self.observation_space, self.action_space = self.single_observation_space, self.single_action_space

    def _batched(self, each: list[dict[str, Any]]) -> Any:
        return each

    def _at_the_end(self, info: dict[str, Any], final: Any, reset_info: dict[str, Any]) -> dict[str, Any]:
        return {**info, "terminal_observation": final, **reset_info}

    def render(self) -> Any:
        return super().render()[0]  # type: ignore[index]


def in_place_of(original: Callable[..., Any], note: Callable[[], None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def concat(vec_env: Any, num_vec_envs: int, num_cpus: int = 0, base_class: str = "gymnasium") -> Any:
        workers = min(num_cpus, num_vec_envs)
        is_known = type(vec_env).__name__ == "MarkovVectorEnv" and base_class in ("gymnasium", "stable_baselines3")
        if workers <= 1 or not is_known:  # with one worker or none, SuperSuit keeps the envs in this process
            return original(vec_env, num_vec_envs, num_cpus, base_class)
        note()
        env_fn = functools.partial(pickle.loads, cloudpickle.dumps(vec_env.par_env))
        if base_class == "gymnasium":
            return _AsInSuperSuit([env_fn] * num_vec_envs, workers)
        envs = concat_vec_envs(env_fn, num_vec_envs, base_class, workers=workers)
        envs._marks_time_limits = False  # SuperSuit does not, and SB3 would learn otherwise from the mark
        return envs

    return concat

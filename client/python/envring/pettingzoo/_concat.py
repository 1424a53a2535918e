"""A Gymnasium vector env with a row for each copy and agent."""

import importlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from envring._gymnasium.results import add_info
from envring._pool.options import KEYWORDS, pool_size
from envring._pool.protocol import Results
from envring._shared import errors
from envring.pettingzoo._face import TeamsFace
from envring.pettingzoo._rows import Rows


class ConcatVectorEnv(TeamsFace):
    """A vector env with a row for each copy and agent. Calls, seeds and frames are by copy, and not by row."""

    def __init__(self, env_fns: list[Callable[[], Any]], **keywords: Any) -> None:
        self._open_teams(env_fns, False, autoreset_mode=AutoresetMode.SAME_STEP, **keywords)

    def _take_agents_spaces(self) -> None:
        rows = self._rows = Rows(self._roster, self._layout)
        self.num_envs, self._split = rows.count, iter
        self.single_observation_space, self.single_action_space = rows.observation_space, rows.action_space
        self.observation_space = batch_space(rows.observation_space, rows.count)
        self.action_space = batch_space(rows.action_space, rows.count)

    @property
    def agent_mask(self) -> np.ndarray:
        """For each row, whether the next step takes its action."""
        return self._roster.will_act.flatten()

    def step_async(self, actions: Any) -> None:
        self._assert_is_running()
        super().step_async(self._rows.for_pool(actions))

    def send(self, *_: Any, **__: Any) -> NoReturn:
        raise errors.Error("rows step in lockstep. For first-ready stepping, use envring.pettingzoo.ParallelVectorEnv.")

    def _observations(self, by_agent: tuple[Any, ...]) -> Any:
        return self._rows.observations(by_agent)

    def _batched(self, each: list[dict[str, Any]]) -> Any:
        infos: dict[str, Any] = {}
        for row, info in enumerate(each):
            if info:
                add_info(infos, info, row, self.num_envs)
        return infos

    def _reset_infos(self, results: Results) -> Any:
        return self._batched(self._rows.infos(results))

    def _step_result(self, results: Results) -> Any:
        step = self._rows.step(results)
        for row, final in step.finals.items():
            step.infos[row] = self._at_the_end(step.infos[row], final, step.reset_infos.get(row, {}))
        return step.observations, step.rewards, step.terminated, step.truncated, self._batched(step.infos)

    def _at_the_end(self, info: dict[str, Any], final: Any, reset_info: dict[str, Any]) -> dict[str, Any]:
        return {"final_obs": final, "final_info": info, **reset_info}


def concat_vec_envs(
    env_fn: Callable[[], Any], num_vec_envs: int, base_class: str = "gymnasium", **keywords: Any
) -> Any:
    """Copies of a PettingZoo parallel env as one vector env, with a row for each copy and agent.

    `base_class` is "gymnasium" or "stable_baselines3". The keywords are `workers`, `step_timeout`, `on_failure`,
    `max_worker_memory` and `name`. See docs/multi-agent.md.
    """
    for key in keywords.keys() - set(KEYWORDS):
        raise TypeError(f"concat_vec_envs() got an unexpected keyword argument {key!r}")
    if not callable(env_fn):
        raise TypeError(f"`env_fn` must be a function that makes a PettingZoo parallel env, got {env_fn!r}")
    env_fns = [env_fn] * pool_size("num_vec_envs", num_vec_envs)
    if base_class == "stable_baselines3":
        return importlib.import_module("envring.pettingzoo._sb3").ConcatVecEnv(env_fns, **keywords)
    if base_class != "gymnasium":
        raise ValueError(f'`base_class` must be "gymnasium" or "stable_baselines3", got {base_class!r}')
    return ConcatVectorEnv(env_fns, **keywords)

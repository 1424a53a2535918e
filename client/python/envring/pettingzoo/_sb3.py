"""An SB3 vector env with a row for each copy and agent."""

from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from envring._envs import calls
from envring._envs.calls import Request
from envring._face.some_envs import refuse_teams
from envring._pool.protocol import Results
from envring._shared.start import Start
from envring.pettingzoo._roster import Roster, source_of
from envring.pettingzoo._rows import Rows
from envring.sb3._results import CUT_SHORT
from envring.sb3._vec_env import SubprocVecEnv


class ConcatVecEnv(SubprocVecEnv):
    """A VecEnv with a row for each copy and agent.

    A call on some rows is made once on each of their copies. Seeds, options and frames are by copy.
    """

    _serial = "a loop over the envs, to keep them in this process."
    _marks_time_limits = True

    rebuild = refuse_teams

    def __init__(self, env_fns: list[Callable[[], Any]], **keywords: Any) -> None:
        # SuperSuit uses Python's default start method, so its scripts may have no `__main__` guard.
        super().__init__(source_of(env_fns, False), Start(None).resolved().method, **keywords)
        self._may_bypass = False

    def _take_spaces(self) -> None:
        self._roster = Roster(self._pool)
        rows = self._rows = Rows(self._roster, self._layout)
        self.possible_agents = list(self._roster.lineup.agents)
        VecEnv.__init__(self, rows.count, rows.observation_space, rows.action_space)
        self.metadata = {**self.get_attr("metadata", 0)[0], **self.metadata}
        self._forget_arguments()

    @property
    def agent_mask(self) -> np.ndarray:
        """For each row, whether the next step takes its action."""
        return self._roster.will_act.flatten()

    def _forget_arguments(self) -> None:
        self._seeds, self._options = [None for _ in self._pool.all], [{} for _ in self._pool.all]

    def seed(self, seed: int | None = None) -> list[Any]:
        self._seeds = list(super().seed(seed))[: self._pool.num_envs]
        return [seed for seed in self._seeds for _ in self.possible_agents]

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        if isinstance(options, list) and len(options) != self._pool.num_envs:
            raise ValueError(
                f"`options` must be a dict, or a list with one for each of the {self._pool.num_envs} copies"
            )
        super().set_options(options)
        self._options = self._options[: self._pool.num_envs]

    def _reset_result(self, results: Results) -> Any:
        self.reset_infos = self._rows.infos(results)
        return self._rows.observations(self._roster.begin(results))

    def _restored(self, results: Results) -> Any:
        return self._rows.observations(self._roster.resume(results, True))

    def step_async(self, actions: np.ndarray) -> None:
        super().step_async(self._rows.for_pool(actions))

    def _step_result(self, results: Results) -> Any:
        step = self._rows.step(results)
        if self._marks_time_limits:
            for info, is_cut_short in zip(step.infos, (step.truncated & ~step.terminated).tolist(), strict=True):
                info[CUT_SHORT] = is_cut_short
        for row, final in step.finals.items():
            step.infos[row]["terminal_observation"] = final
        for row, info in step.reset_infos.items():
            self.reset_infos[row] = info
        return step.observations, step.rewards, step.terminated | step.truncated, step.infos

    def _call(self, request: Request, indices: VecEnvIndices) -> list[Any]:
        if isinstance(request, calls.Render):
            return super()._call(request, None)
        if isinstance(request, calls.SetOuterAttr):
            request = calls.SetWrapperAttr(request.name, request.value)
        places = [
            divmod(row, self._rows.width) for row in self._envs(range(self.num_envs) if indices is None else indices)
        ]
        copies = list(dict.fromkeys(copy for copy, _ in places))
        answers = dict(zip(copies, super()._call(request, copies), strict=True))
        is_by_agent = isinstance(request, calls.Method) and request.name == "action_masks"
        return [answers[copy][agent] if is_by_agent else answers[copy] for copy, agent in places]

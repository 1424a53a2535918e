"""What the multi-agent classes that derive from AsyncVectorEnv share. Their pool has an env for each copy."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium.vector import AutoresetMode

from envring._face.some_envs import refuse_teams
from envring._gymnasium.vector_env import AsyncVectorEnv
from envring._pool.protocol import Results
from envring.pettingzoo._roster import Roster, source_of


class TeamsFace(AsyncVectorEnv):
    _builds_in_trainer = False
    send_reset = rebuild = refuse_teams

    def _open_teams(self, env_fns: Sequence[Callable[[], Any]], gives_final_state: bool, **keywords: Any) -> None:
        AsyncVectorEnv.__init__(self, source_of(env_fns, gives_final_state), **keywords)
        self.env_fns, self._may_bypass = env_fns, False

    def _take_spaces(self) -> None:
        self._roster = Roster(self._pool)
        self.possible_agents = list(self._roster.lineup.agents)
        super()._take_spaces()
        self._take_agents_spaces()

    def _take_agents_spaces(self) -> None:
        raise NotImplementedError

    def _observations(self, by_agent: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def _reset_infos(self, results: Results) -> Any:
        raise NotImplementedError

    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        copies = (options or {}).get("reset_mask", slice(None))
        super().reset_async(seed, options and dict(options))
        self._resetting = copies

    def reset_wait(self, timeout: float | None = None) -> tuple[Any, Any]:
        results = self._end("reset", timeout, False)
        return self._observations(self._roster.begin(results, self._resetting)), self._reset_infos(results)

    def _restored(self, results: Results) -> Any:
        return self._observations(self._roster.resume(results, self.autoreset_mode is AutoresetMode.SAME_STEP))

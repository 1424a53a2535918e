"""PettingZoo's parallel API, with a row for each copy in every array."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from envring._envs import multi_agent
from envring._pool.options import chosen_envs
from envring._pool.protocol import Results
from envring._shared.spaces import leaves_of
from envring.pettingzoo._face import TeamsFace
from envring.pettingzoo._roster import Turn


def _stacked(space: gym.Space, values: list[Any]) -> Any:
    out: Any = create_empty_array(space, len(values))
    return concatenate(space, values, out)


class ParallelVectorEnv(TeamsFace):
    """Steps copies of a PettingZoo parallel env. See docs/multi-agent.md.

    Actions and results are dicts by agent, of batches with a row for each copy. The keywords are AsyncVectorEnv's.
    Its spaces are Dicts by agent, and `state_space` is that of state(). An agent that `agent_mask` has in no copy may
    be left out of the actions. `infos[agent]` is batched as Gymnasium does it. Calls reach the env under any wrappers.
    """

    _serial = "a loop over the envs, to keep them in this process."

    def __init__(
        self,
        env_fns: Sequence[Callable[[], Any]],
        *,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        context: str | None = None,
        workers: int | None = None,
        step_timeout: float | None = None,
        on_failure: str = "raise",
        max_worker_memory: int | None = None,
        name: str | None = None,
    ) -> None:
        self._open_teams(
            env_fns, AutoresetMode(autoreset_mode) is AutoresetMode.SAME_STEP, autoreset_mode=autoreset_mode,
            context=context, workers=workers, step_timeout=step_timeout, on_failure=on_failure,
            max_worker_memory=max_worker_memory, name=name,
        )  # fmt: skip

    def _by_agent(self, values: Iterable[Any]) -> dict[Any, Any]:
        return dict(zip(self.possible_agents, values, strict=True))

    def _take_agents_spaces(self) -> None:
        lineup = self._roster.lineup
        # Made from pairs, since a Dict would sort the keys of a dict.
        self.single_observation_space, self.single_action_space, self.observation_space, self.action_space = (
            gym.spaces.Dict([(agent, batch(space)) for agent, space in self._by_agent(spaces).items()])
            for batch in (lambda space: space, lambda space: batch_space(space, self.num_envs))
            for spaces in (lineup.observation_spaces, lineup.action_spaces)
        )
        self.state_space, self._action_shape, self._split = lineup.state_space, lineup.action_shape, iter

    @property
    def agent_mask(self) -> dict[Any, np.ndarray]:
        """For each agent, a mask of the copies whose next step takes that agent's action."""
        return self._by_agent(self._roster.will_act.T.copy())

    @property
    def ended(self) -> np.ndarray:
        """For each copy, whether its episode ended in its last step because no agent was left."""
        return self._roster.ended.copy()

    def state(self) -> Any:
        """Each copy's state(), as it is now."""
        states = list(self.call("state"))
        return np.stack(states) if self.state_space is None else _stacked(self.state_space, states)

    def action_masks(self) -> dict[Any, np.ndarray]:
        """Each agent's "action_mask" from its last observation or info, as bools.

        A discrete agent with no mask gets all true.
        """
        columns = self._by_agent(zip(*self.call("action_masks"), strict=True))
        return {agent: np.stack(masks) for agent, masks in columns.items() if all(one is not None for one in masks)}

    def _column(self, place: int, actions: Mapping[Any, Any], copies: Sequence[int]) -> Any:
        """One agent's actions, as an array or a list."""
        agent, space = self.possible_agents[place], self._roster.lineup.action_spaces[place]
        if agent not in actions:
            if self._roster.will_act[copies, place].any():
                raise ValueError(f"there are no actions for {agent!r}, who is in some of the envs")
            return [multi_agent.blank_of(space)] * len(copies)
        given = actions[agent]
        if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
            column: Any = list(iterate(batch_space(space, len(copies)), given))
        else:
            column = np.asarray(given) if leaves_of(space)[0].kind else list(given)
        shape = column.shape if isinstance(column, np.ndarray) else (len(column),)
        wanted = (len(copies), *(space.shape or ())) if isinstance(column, np.ndarray) else (len(copies),)
        if shape != wanted:
            raise ValueError(f"the actions of {agent!r} must have the shape {wanted}, got {shape}")
        return column

    def _for_pool(self, actions: Any, copies: Sequence[int]) -> Any:
        if not isinstance(actions, Mapping):
            raise ValueError(f"`actions` must be a dict with a batch for each agent, got {actions!r:.80}")
        for agent in actions.keys() - self.single_action_space.spaces.keys():  # type: ignore[attr-defined]
            raise ValueError(f"there is no agent {agent!r}. The envs have {self.possible_agents!r:.200}")
        columns = [self._column(place, actions, copies) for place in range(len(self.possible_agents))]
        dtypes = {getattr(column, "dtype", None) for column in columns}
        if self._action_shape is not None and len(dtypes) == 1 and None not in dtypes:
            return np.stack(columns, 1)
        return list(zip(*columns, strict=True))

    def step_async(self, actions: Any) -> None:
        self._assert_is_running()
        super().step_async(self._for_pool(actions, range(self.num_envs)))

    def send(self, actions: Any, env_ids: Iterable[int] | None = None) -> None:
        copies = chosen_envs(env_ids, self.num_envs)
        self._send(self._for_pool(actions, copies), copies, iter)

    def _observations(self, by_agent: tuple[Any, ...]) -> dict[Any, Any]:
        return self._by_agent(by_agent)

    def _reset_infos(self, results: Results) -> dict[Any, Any]:
        return {agent: {} for agent in self.possible_agents} | self._layout.infos_by_key(results)

    def _add_finals(self, infos: dict[Any, Any], turn: Turn) -> None:
        """Puts the final observations in `infos`, laid out as the observations and not as Gymnasium's object array."""
        spaces, rows = self._roster.lineup.observation_spaces, range(len(turn.rewards))
        blanks = list(map(multi_agent.blank_of, spaces))
        columns = zip(*(turn.finals.get(row, blanks) for row in rows), strict=True)
        infos["final_obs"] = self._by_agent(map(_stacked, spaces, map(list, columns)))
        for key in (multi_agent.FINAL_STATE, f"_{multi_agent.FINAL_STATE}"):
            if key in infos["final_info"]:
                infos[key] = infos["final_info"].pop(key)
        if self.state_space is not None and multi_agent.FINAL_STATE not in infos:  # those episodes' workers were lost
            infos[multi_agent.FINAL_STATE] = _stacked(
                self.state_space, [multi_agent.blank_of(self.state_space)] * len(rows)
            )
            infos[f"_{multi_agent.FINAL_STATE}"] = np.zeros(len(rows), bool)

    def _step_result(self, results: Results) -> Any:
        turn, infos = self._roster.step(results), self._reset_infos(results)
        if turn.finals:
            self._add_finals(infos, turn)
        columns = (self._by_agent(array.T.copy()) for array in (turn.rewards, turn.terminated, turn.truncated))
        return self._by_agent(turn.observations), *columns, infos

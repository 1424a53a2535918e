"""A PettingZoo parallel env as one Gymnasium env, which a pool steps as any other.

Its observation is a tuple of each possible agent's, and then an array with a column for each and the rows below. So
all that a step gives has its place in shared memory. Its own reward is zero, and it terminates when no agent is left.
Only the pool truncates it, when its worker is lost.
"""

import array
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._shared import agents, errors
from envring._shared.spaces import Leaf, leaves_of, nest

# WILL_ACT says that the next step takes the agent's action.
REWARD, TERMINATED, TRUNCATED, WILL_ACT, _ROWS = range(5)
FINAL_STATE = "final_state"


@dataclasses.dataclass
class Lineup:
    """An env's agents and their spaces. The lists have an item for each possible agent."""

    agents: list[Any]
    observation_spaces: list[gym.Space]
    action_spaces: list[gym.Space]
    state_space: gym.Space | None

    @property
    def action_shape(self) -> tuple[int, ...] | None:
        """The shape of an action, if every agent's action is an array of that one shape, and else None."""
        shapes = {leaf.shape if leaf.kind else None for leaf in map(Leaf, self.action_spaces)}
        return shapes.pop() if len(shapes) == 1 else None


def blank_of(space: gym.Space) -> Any:
    """The observation of an agent that is not there."""
    return nest(space, (np.zeros(leaf.shape, leaf.dtype)[()] if leaf.kind else None for leaf in leaves_of(space)))


def wrapped_by(env: Any) -> Iterator[Any]:
    """Yields PettingZoo's wrappers from the outermost, and then the env itself."""
    while agents.is_multi_agent(env):
        yield env
        env = vars(env).get("aec_env", vars(env).get("env"))


def _number(agent: Any, reward: Any) -> float:
    try:
        return reward if isinstance(reward, float) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise ValueError(
            f"the reward of {agent!r} must be one number, and it is {errors.describe_value(reward)}"
        ) from None


class Team(gym.Env):
    def __init__(self, make: Callable[[], Any], gives_final_state: bool) -> None:
        env = self.parallel_env = make()
        agents.refuse_turns(env)
        if not agents.is_parallel(env):
            raise TypeError(
                f"expected a PettingZoo parallel env, got {env!r}. Gymnasium envs go in envring.AsyncVectorEnv."
            )
        if not (possible := list(getattr(env, "possible_agents", ()))):
            raise TypeError(f"{env} needs `possible_agents`, with every agent that may ever be in it")
        observations, actions = (
            list(map(space_of, possible)) for space_of in (env.observation_space, env.action_space)
        )
        self.lineup = Lineup(possible, observations, actions, getattr(env, "state_space", None))
        self._places = {agent: place for place, agent in enumerate(possible)}
        self._nothing = bytes(8 * _ROWS * len(possible))
        self._gives_final_state = gives_final_state and self.lineup.state_space is not None
        self._blanks, self._acting, self._last = (
            list(map(blank_of, observations)),
            list[Any](),
            tuple[Any, ...](({}, {})),
        )

        self.observation_space = gym.spaces.Tuple(
            [*observations, gym.spaces.Box(-np.inf, np.inf, (_ROWS, len(possible)), np.float64)]
        )
        shape = self.lineup.action_shape
        self.action_space = (
            gym.spaces.Tuple(actions) if shape is None else gym.spaces.Box(-np.inf, np.inf, (len(possible), *shape))
        )
        self.metadata, self.render_mode = (
            dict(getattr(env, "metadata", {})),
            getattr(env.unwrapped, "render_mode", None),
        )
        self.spec = gym.envs.registration.EnvSpec("Team")
        self.spec.id = str(self.metadata.get("name", type(env.unwrapped).__name__))

    def _pack(self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any) -> Any:
        """Packs the agents' results into one observation and one info."""
        each, outcome, places = list(self._blanks), array.array("d", self._nothing), self._places
        width = len(each)
        for agent, place in places.items():
            if agent in observations:
                each[place] = observations[agent]
            if agent in rewards:
                outcome[REWARD * width + place] = _number(agent, rewards[agent])
            if terminations.get(agent):
                outcome[TERMINATED * width + place] = 1
            if truncations.get(agent):
                outcome[TRUNCATED * width + place] = 1
        self._acting, self._last = [], (observations, infos)
        for agent in self.parallel_env.agents:
            if agent not in places:
                raise ValueError(f"the env has an agent {agent!r} that is not among its `possible_agents`")
            if not (terminations.get(agent) or truncations.get(agent)):
                self._acting.append((agent, places[agent]))
                outcome[WILL_ACT * width + places[agent]] = 1
        info = {key: info for key, info in infos.items() if type(info) is not dict or info}
        return (*each, np.ndarray((_ROWS, width), np.float64, outcome)), info

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, infos = self.parallel_env.reset(seed=seed, options=options)
        return self._pack(observations, {}, {}, {}, infos)

    def step(self, actions: Any) -> Any:
        if not self._acting:
            raise gym.error.ResetNeeded("the env has no agents, so it needs a reset() before its next step")
        observation, info = self._pack(*self.parallel_env.step({agent: actions[at] for agent, at in self._acting}))
        if self._gives_final_state and not self._acting:
            info[FINAL_STATE] = self.parallel_env.state()
        return observation, 0.0, not self._acting, False, info

    def action_masks(self) -> list[np.ndarray | None]:
        """Each agent's mask from its last observation or info. One with a finite choice and no mask may do anything."""
        masks = []
        for agent, space in zip(self.lineup.agents, self.lineup.action_spaces, strict=True):
            holders = (own for each in self._last if isinstance(own := each.get(agent), dict))
            mask = next((own["action_mask"] for own in holders if "action_mask" in own), None)
            if mask is None and isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
                mask = np.ones(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec.sum())
            masks.append(None if mask is None else np.hstack(mask).astype(bool))
        return masks

    def render(self) -> Any:
        return self.parallel_env.render()

    def close(self) -> None:
        self.parallel_env.close()

    def _holder_of(self, name: str) -> Any:
        """The outermost layer that has the attribute, since PettingZoo's wrappers do not all pass attributes on."""
        stack = list(wrapped_by(self.parallel_env))
        return next((one for one in stack if name in vars(one) or hasattr(type(one), name)), stack[-1])

    def get_wrapper_attr(self, name: str) -> Any:
        ours = ("action_masks", "action_space", "lineup", "metadata", "observation_space", "render_mode", "spec")
        return getattr(self if name in ours else self._holder_of(name), name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        setattr(self._holder_of(name), name, value)
        return True

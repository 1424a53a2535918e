"""Leads an SB3 policy's envs: it gives each the action that SB3's own loop will choose when it gets to that step.

The policy always sees a batch of full size, with each env in its own row, so a row's arithmetic is SB3's.
"""

import collections
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.utils import obs_as_tensor

from envring._envs import calls
from envring._pool.protocol import Results
from envring._rollouts import batches
from envring._rollouts.stack import Obstacle, Stack, View
from envring._rollouts.stock import stock_name
from envring._shared import errors
from envring.sb3._ahead import noise

_MASKS = calls.Method("action_masks", (), {})


def obstacles_in(policy: Any) -> list[Obstacle]:
    if not isinstance(policy, torch.nn.Module) or not noise.kind_for(policy):
        return [Obstacle("The policy's action distribution is not one of SB3's, so its noise cannot be drawn ahead.")]
    if policy.device.type not in ("cpu", "cuda"):
        return [Obstacle(f"Noise cannot be drawn ahead on the device {policy.device}.")]
    modules = (one for one in policy.modules() if not stock_name(one) or one._forward_hooks or one._forward_pre_hooks)
    return [
        Obstacle(f"The policy's {name} has code or hooks of its own, which may keep state or mix the envs' rows.", True)
        for name in dict.fromkeys(type(module).__name__ for module in modules)
    ]


def _plain_layers(policy: Any) -> list[tuple[Any, ...]] | None:
    """The functions and arguments that SB3's usual MlpPolicy comes down to, which take half the time of its modules."""
    space, is_usual = policy.observation_space, stock_name(policy) == "ActorCriticPolicy"
    if not (is_usual and stock_name(policy.pi_features_extractor) == "FlattenExtractor") or obstacles_in(policy):
        return None
    if not isinstance(space, spaces.Box) or len(space.shape) != 1 or policy.device.type != "cpu":
        return None
    modules = [*policy.mlp_extractor.policy_net, policy.action_net]
    linear = torch.nn.functional.linear
    return [(linear, one.weight, one.bias) if type(one) is torch.nn.Linear else (one.forward,) for one in modules]


class Actor:
    """Make it right before the loop's next pass of the policy. `tries_rows` adds a trial of the rows."""

    def __init__(self, model: Any, stack: Stack, steps_done: int, tries_rows: bool) -> None:
        self._model, self._stack, self._pool, self._tries_rows = model, stack, stack.face._pool, tries_rows
        self._policy = copy.copy(model.policy)  # with a distribution of its own, which holds the last pass
        self._policy.action_dist = copy.copy(model.policy.action_dist)
        self._noise = (noise.kind_for(model.policy) or noise.Noise)(model, steps_done)
        self._layers = _plain_layers(model.policy) if self._noise.is_lean else None
        if self._noise.is_lean:
            self._policy.action_dist.proba_distribution = lambda *args, **keywords: (*args, *keywords.values())
        self._is_recurrent = hasattr(model.policy, "lstm_actor")
        self._masks: np.ndarray | None = None
        self._answers: dict[int, dict[int, Any]] = collections.defaultdict(dict)  # the masks, by step and env
        self._sent: dict[int, np.ndarray] = {}
        self.failure: Obstacle | None = None
        self.bytes_per_step = 0

    @torch.inference_mode()
    def begin(self, actions: Any) -> bool:
        """The trial: for the loop's first step it must find the loop's actions, from as much noise."""
        model, everyone = self._model, list(self._pool.all)
        self._view = View(self._stack, model._last_obs)
        if self._is_recurrent:
            self._states = tuple(state.clone() for state in model._last_lstm_states.pi)
            self._starts = np.array(model._last_episode_starts, np.float32)
        self._noise.move(everyone, [0] * len(everyone))
        self.bytes_per_step = self._noise.bytes_per_step
        if any(module.training for module in model.policy.modules()):
            self.failure = Obstacle("A part of the policy is in training mode during the rollout.")
        elif not self._noise.is_level():
            self.failure = Obstacle("In a trial, the policy drew other noise than its distribution needs.")
        elif self._tries_rows and not self._are_rows_independent():
            self.failure = Obstacle("In a trial, the policy's result for one env depended on the other envs' rows.")
        elif (ours := self._choose(everyone)).dtype != actions.dtype or not np.array_equal(ours, actions):
            self.failure = Obstacle("In a trial, the envs got other actions than the policy's distribution gives.")
        return self.failure is None

    def _law(self, observations: Any, starts: Any = None) -> tuple[Any, Any]:
        """The distribution, and a recurrent policy's next states."""
        policy, device = self._policy, self._model.device
        tensors = obs_as_tensor(observations, device)
        if self._is_recurrent:
            starts = torch.as_tensor(self._starts if starts is None else starts, device=device)
            return policy.get_distribution(tensors, self._states, starts)
        return policy.get_distribution(tensors, *(() if self._masks is None else [self._masks])), None

    def _are_rows_independent(self) -> bool:
        space, count, seen = self._stack.space, self._pool.num_envs, []
        sampler = copy.deepcopy(space)
        sampler.seed(0)
        hook = self._policy.action_net.register_forward_hook(lambda *given: seen.append(given[2].clone()))
        with hook:
            self._law(self._view.batch)
            for kept in (np.arange(count) % 2 == 0, np.arange(count) % 2 == 1):
                batch = batches.mapped(batches.copied, space, self._view.batch)
                for env in np.flatnonzero(~kept).tolist():
                    batches.mapped(
                        lambda _, rows, row, env=env: rows.__setitem__(env, row), space, batch, sampler.sample()
                    )
                self._law(batch, np.where(kept, self._starts, 1 - self._starts) if self._is_recurrent else None)
                if not torch.equal(seen[0][kept], seen[-1][kept]):
                    return False
        return True

    def _choose(self, envs: list[int]) -> np.ndarray:
        """The actions as the loop sends them."""
        if self._layers:
            values = torch.from_numpy(self._view.batch.astype(np.float32, copy=False))
            for function, *arguments in self._layers:
                values = function(values, *arguments)
            law, states = (values,), None
        else:
            law, states = self._law(self._view.batch)
        for ours, new in zip(self._states, states, strict=True) if states else ():
            ours[:, envs] = new[:, envs]
        space = self._model.action_space
        actions = self._noise.sample(law).reshape(-1, *space.shape)
        if not isinstance(space, spaces.Box):
            return actions
        if self._noise.is_lean and np.isnan(actions).any():  # no env may get that, and SB3 has an error for it
            self._model.policy.action_dist.proba_distribution(law[0], self._policy.log_std)
        if self._policy.squash_output and not self._is_recurrent:
            return self._policy.unscale_action(actions)
        return np.clip(actions, space.low, space.high)

    def see(self, results: Results) -> None:
        self._view.see(results)
        if self._is_recurrent:
            self._starts[results.envs] = results.terminated | results.truncated

    def act(self, envs: list[int], steps: list[int]) -> np.ndarray:
        if self._masks is not None:
            for env, step, mask in zip(envs, steps, self._pool.call([_MASKS] * len(envs), envs), strict=True):
                self._masks[env] = self._answers[step][env] = mask
        with torch.inference_mode():
            self._noise.move(envs, steps)
            actions = self._choose(envs)
        for env, step in zip(envs, steps, strict=True):
            if step not in self._sent:
                self._sent[step] = np.empty_like(actions)
            self._sent[step][env] = actions[env]
        return actions

    def follow(self, step: int, actions: Any) -> None:
        self._noise.forget(step)
        if not np.array_equal(self._sent.pop(step), actions):
            raise errors.Error(
                "the envs have run ahead with other actions than SB3 now chooses. In the middle of the rollout, a "
                "callback, a wrapper or another thread has changed the observations or the policy, or has drawn from "
                "PyTorch's generator. Pass run_ahead=False."
            )

    def answer(self, step: int, requests: Sequence[calls.Request]) -> list[Any] | None:
        """MaskablePPO asks for the masks before each step."""
        if requests[0] != _MASKS or not (step == 0 or step in self._answers):
            return None
        if step > 0:
            masks = self._answers.pop(step)
            return [masks[env] for env in self._pool.all]
        answers = self._pool.call(requests, self._pool.all)
        self._masks = np.stack(answers).astype(bool)
        return answers

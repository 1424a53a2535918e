"""PPO in one file on Gymnasium's face, for discrete actions. Usage: ppo.py [ENV [STEPS]]"""

import sys
from typing import Any

import envring
import numpy as np
import torch
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from torch import Tensor, nn
from torch.distributions import Categorical

NUM_ENVS, HORIZON, EPOCHS, MINIBATCH = 16, 64, 8, 256
GAMMA, LAMBDA, CLIP = 0.98, 0.9, 0.2


def network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs))


@torch.no_grad()
def collect(envs: Any, seen: Tensor, actor: nn.Module, critic: nn.Module) -> tuple[Tensor, list[Tensor]]:
    """Returns the last observations, and (observations, actions, log-probabilities, advantages, returns)."""
    steps = []
    for _ in range(HORIZON):
        policy = Categorical(logits=actor(seen))
        actions = policy.sample()
        observations, rewards, terminated, truncated, infos = envs.step(actions.numpy())
        # Under same-step autoreset, an episode that was cut short is valued by its own last observation.
        following = observations.copy()
        for env in np.flatnonzero(truncated):
            following[env] = infos["final_obs"][env]
        future = critic(torch.as_tensor(following).float())[:, 0] * torch.as_tensor(~terminated)
        values = critic(seen)[:, 0]
        surprise = torch.as_tensor(rewards).float() + GAMMA * future - values
        steps.append(
            (seen, actions, policy.log_prob(actions), surprise, values, torch.as_tensor(~(terminated | truncated)))
        )
        seen = torch.as_tensor(observations).float()

    inputs, actions, log_probs, advantages, values, goes_on = map(torch.stack, zip(*steps, strict=True))
    for step in reversed(range(HORIZON - 1)):
        advantages[step] += GAMMA * LAMBDA * goes_on[step] * advantages[step + 1]
    return seen, [column.flatten(0, 1) for column in (inputs, actions, log_probs, advantages, advantages + values)]


def improve(rollout: list[Tensor], actor: nn.Module, critic: nn.Module, optimiser: torch.optim.Optimizer) -> None:
    for _ in range(EPOCHS):
        for rows in torch.randperm(NUM_ENVS * HORIZON).split(MINIBATCH):
            inputs, actions, log_probs, advantages, returns = (column[rows] for column in rollout)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            ratio = (Categorical(logits=actor(inputs)).log_prob(actions) - log_probs).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages).mean()
            optimiser.zero_grad()
            (0.5 * (critic(inputs)[:, 0] - returns).square().mean() - gain).backward()
            optimiser.step()


def train(env_id: str, steps: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # more only slow so small a network
    envs: Any = RecordEpisodeStatistics(envring.make_vec(env_id, NUM_ENVS, autoreset_mode="SameStep"), NUM_ENVS)
    inputs = envs.single_observation_space.shape[0]
    actor, critic = network(inputs, envs.single_action_space.n), network(inputs, 1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)
    seen = torch.as_tensor(envs.reset(seed=0)[0]).float()
    for done in range(NUM_ENVS * HORIZON, steps + 1, NUM_ENVS * HORIZON):
        seen, rollout = collect(envs, seen, actor, critic)
        improve(rollout, actor, critic, optimiser)
        print(f"steps {done}, mean return {np.mean(envs.return_queue or np.nan):.1f}")
    envs.close()


if __name__ == "__main__":
    train(sys.argv[1] if sys.argv[1:] else "CartPole-v1", int(sys.argv[2]) if sys.argv[2:] else 60_000)

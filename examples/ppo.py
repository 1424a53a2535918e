"""PPO in one file on Gymnasium's face, for discrete actions. Usage: ppo.py [ENV [STEPS [CHECKPOINT]]]

With a CHECKPOINT file, the same command continues a run that was killed, and ends with the same weights.
"""

import os
import sys
from pathlib import Path
from typing import Any

import envring
import numpy as np
import torch
from gymnasium.wrappers import RecordEpisodeStatistics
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


def save(path: Path, state: dict[str, Any]) -> None:
    """A kill at any moment leaves the old file or the new one."""
    with open(partial := path.with_name(f"{path.name}.partial"), "wb") as file:
        torch.save(state, file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def train(env_id: str = "CartPole-v1", steps: str = "60000", checkpoint: str | None = None) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # more only slow so small a network
    # Each env keeps its own statistics, so they are in the snapshot.
    envs: Any = envring.make_vec(env_id, NUM_ENVS, autoreset_mode="SameStep", wrappers=[RecordEpisodeStatistics])
    inputs = envs.single_observation_space.shape[0]
    actor, critic = network(inputs, envs.single_action_space.n), network(inputs, 1)
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)
    parts: dict[str, Any] = {"actor": actor, "critic": critic, "optimiser": optimiser}
    observations, done = envs.reset(seed=0)[0], 0
    if checkpoint and os.path.exists(checkpoint):
        state = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(state[name])
        torch.set_rng_state(state["stream"])
        observations, done = envs.restore(state["envs"]), state["done"]

    seen = torch.as_tensor(observations).float()
    while (done := done + NUM_ENVS * HORIZON) <= int(steps):
        seen, rollout = collect(envs, seen, actor, critic)
        improve(rollout, actor, critic, optimiser)
        if checkpoint:
            state = {name: part.state_dict() for name, part in parts.items()}
            save(Path(checkpoint), {**state, "stream": torch.get_rng_state(), "envs": envs.snapshot(), "done": done})
        latest = [returns[-1] for returns in envs.get_attr("return_queue") if returns]
        print(f"steps {done}, mean return {np.mean(latest or np.nan):.1f}", flush=True)
    envs.close()


if __name__ == "__main__":
    train(*sys.argv[1:])

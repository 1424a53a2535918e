"""A PPO as single-file trainers write it, with no word of envring. It prints its episodes and its weights' digest."""

import hashlib

import gymnasium as gym
import numpy as np
import torch
from gymnasium import wrappers


def make_env():
    env = wrappers.FlattenObservation(gym.make("HalfCheetah-v4", max_episode_steps=50))
    env = wrappers.ClipAction(wrappers.RecordEpisodeStatistics(env))
    env = wrappers.NormalizeObservation(env)
    env = wrappers.TransformObservation(env, lambda obs: np.clip(obs, -10, 10), env.observation_space)
    return wrappers.TransformReward(wrappers.NormalizeReward(env, 0.99), lambda reward: np.clip(reward, -10, 10))


torch.manual_seed(1)
envs = gym.vector.SyncVectorEnv([make_env] * 2)
network = torch.nn.Sequential(torch.nn.Linear(17, 16), torch.nn.Tanh(), torch.nn.Linear(16, 7))
optimiser = torch.optim.Adam(network.parameters(), 3e-3)


def judge(observations):
    outputs = network(observations)
    return torch.distributions.Normal(outputs[..., :6], 1), outputs[..., 6]


observation, episodes = envs.reset(seed=1)[0], 0
for _ in range(4):
    rollout = []
    for _ in range(64):
        with torch.no_grad():
            policy, value = judge(seen := torch.tensor(observation))
            action = policy.sample()
        observation, reward, terminated, truncated, infos = envs.step(action.numpy())
        episodes += infos["_episode"].sum() if "episode" in infos else 0
        goes_on = torch.tensor(~(terminated | truncated))
        rollout.append((seen, action, policy.log_prob(action).sum(-1), value, torch.tensor(reward).float(), goes_on))
    seen, actions, chances, values, returns, goes_on = map(torch.stack, zip(*rollout, strict=True))
    for step in reversed(range(len(rollout) - 1)):
        returns[step] += 0.99 * goes_on[step] * returns[step + 1]
    for _ in range(3):
        policy, value = judge(seen)
        ratio, advantage = (policy.log_prob(actions).sum(-1) - chances).exp(), returns - values
        loss = (value - returns).square().mean() - torch.min(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

weights = b"".join(tensor.detach().numpy().tobytes() for tensor in network.parameters())
print(getattr(envs, "backend", None), episodes, hashlib.sha256(weights).hexdigest())

"""Trains a CartPole policy with REINFORCE while the envs step first-ready.

The policy acts for whichever envs are ready, while the others run on. Each env keeps its own
episode, since the envs are no longer at the same step.
"""

import argparse

import envring
import numpy as np

NUM_ENVS, LEARNING_RATE = 32, 0.05


def train(envs: envring.AsyncVectorEnv, episodes: int) -> list[float]:
    """Returns the return of each episode."""
    rng = np.random.default_rng(0)
    scale = np.array([1, 1, 10, 1])  # the pole's angle is small
    weights = np.zeros(4)
    scores = np.zeros((NUM_ENVS, 4))  # each episode's sum of the gradients of log(probability)
    totals = np.zeros(NUM_ENVS)
    returns: list[float] = []

    observations, _ = envs.reset(seed=0)
    env_ids = np.arange(NUM_ENVS)
    while len(returns) < episodes:
        features = observations * scale
        right = 1 / (1 + np.exp(-features @ weights))
        actions = (rng.random(len(env_ids)) < right).astype(np.int64)
        envs.send(actions, env_ids)
        scores[env_ids] += (actions - right)[:, None] * features  # the envs are stepping meanwhile

        observations, rewards, terminated, truncated, _, env_ids = envs.recv(min_envs=NUM_ENVS // 4)
        totals[env_ids] += rewards
        for env in env_ids[terminated | truncated]:
            returns.append(totals[env])
            advantage = (totals[env] - np.mean(returns[-50:])) / (np.std(returns[-50:]) + 1)
            weights += LEARNING_RATE * advantage * scores[env] / np.sqrt(totals[env])
            scores[env], totals[env] = 0, 0
    return returns


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1500)
    parser.add_argument("--attach", metavar="NAME", help=f"take the daemon's pool of {NUM_ENVS} CartPoles")
    arguments = parser.parse_args()
    if arguments.attach:
        envs = envring.attach(arguments.attach, autoreset_mode="SameStep")
    else:
        envs = envring.make_vec("CartPole-v1", NUM_ENVS, autoreset_mode="SameStep")
    returns = train(envs, arguments.episodes)
    envs.close()
    print(f"The mean return went from {np.mean(returns[:50]):.0f} to {np.mean(returns[-50:]):.0f}.")

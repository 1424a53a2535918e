"""Plays 20 episodes of Pendulum, and saves them as a Minari data set. It needs `pip install 'minari[hdf5]'`."""

from typing import Any

import envring
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer


def swing(observations: np.ndarray, episodes: list[envring.Episode]) -> np.ndarray:
    return 2 * np.sign(observations[:, 2:])


def buffer_of(episode: envring.Episode) -> EpisodeBuffer:
    is_last: Any = np.arange(episode.length) == episode.length - 1
    return EpisodeBuffer(
        seed=episode.seed,
        observations=episode.observations,
        actions=episode.actions,
        rewards=episode.rewards,
        terminations=is_last & episode.terminated,
        truncations=is_last & episode.truncated,
    )


if __name__ == "__main__":
    envs = envring.make_vec("Pendulum-v1", 8)
    episodes = envring.evaluate(envs, swing, range(20), keep=True)
    envs.close()
    print(episodes)
    buffers = [buffer_of(episode) for episode in episodes if episode.error is None]
    minari.create_dataset_from_buffers("pendulum/swing-v0", buffers, "Pendulum-v1", algorithm_name="swing")

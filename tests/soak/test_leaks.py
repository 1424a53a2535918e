"""Long runs leave descriptors, threads, processes and mappings where they began.

ENVRING_SOAK=full runs the full counts. CI runs a twentieth of them.
"""

import gc

import envring
import numpy as np
import psutil
import pytest
from envring.sb3 import StatsCallback, make_vec_env
from helpers import descendants, envring_command, processes_of, resources, soak_count
from stable_baselines3 import A2C
from stable_baselines3.common.logger import configure

pytestmark = pytest.mark.timeout(1800)


def test_pools_opened_and_closed():
    def cycle(i):
        envs = envring.make_vec("CartPole-v1", 3, backend=("native", "python")[i % 2])
        envs.reset()
        envs.step(np.zeros(3, int))
        envs.close()

    cycle(0)
    gc.collect()
    before = resources()
    for i in range(soak_count(500)):
        cycle(i)
    assert resources() == before


def test_rounds_of_learn_and_save_with_tensorboard(own, tmp_path):
    envs = own(make_vec_env("CartPole-v1", 2, vec_env_kwargs={"start_method": "fork"}))
    model = A2C("MlpPolicy", envs, tensorboard_log=str(tmp_path))
    model.learn(10, StatsCallback(), log_interval=1)
    before = resources()
    for _ in range(soak_count(1000)):
        model.learn(10, StatsCallback(), log_interval=1, reset_num_timesteps=False).save("model")
    assert resources() == before

    mine = configure(str(tmp_path / "mine"), ["csv"])
    model.set_logger(mine)
    for _ in range(2):
        model.learn(10, StatsCallback(), log_interval=1)
    assert not mine.output_formats[0].file.closed
    assert resources()["threads"] == before["threads"] - 1


def test_envring_run_closes_superseded_writers_with_no_callback(tmp_path):
    (tmp_path / "rounds.py").write_text(
        "import threading\nfrom stable_baselines3 import A2C\n"
        "model = A2C('MlpPolicy', 'CartPole-v1', tensorboard_log='.')\n"
        "for _ in range(5): model.learn(5); print(threading.active_count())"
    )
    assert len(set(envring_command("run", "rounds.py", cwd=tmp_path)[0].split())) == 1


@pytest.mark.parametrize(
    ("env_id", "backend", "steps"),
    [
        ("CartPole-v1", "native", 4_000_000),
        ("Hopper-v5", "native", 40_000),
        ("LunarLander-v3", "native", 100_000),
        ("Taxi-v4", "native", 1_000_000),
        ("FrozenLake-v1", "python", 100_000),
        ("CartPole-v1", "python", 100_000),
    ],
)
def test_stepping_is_flat(own, env_id, backend, steps):
    """In every process of the pool."""
    gc.collect()
    before = set(descendants())
    envs = own(envring.make_vec(env_id, 16, backend=backend))
    envs.reset(seed=0)
    batches = [envs.action_space.sample() for _ in range(101)]
    processes = [psutil.Process(), *set(descendants()) - before]
    assert set(processes_of(envs).values()) < set(processes)

    def usage_after(count):
        for i in range(count):
            envs.step(batches[i % len(batches)])
            if i % 100 == 0:  # work for the server, the template and the Python objects
                envs.stats(), envs.get_attr("spec")
        # Without files' pages, which the kernel drops and reads again as it likes.
        # The least of a few counts, since the template opens files for a moment whenever it measures.
        samples = [[((use := p.memory_info()).rss - use.shared, p.num_fds()) for p in processes] for _ in range(9)]
        return np.min(samples, axis=0)

    warm = usage_after(500)
    growth = usage_after(soak_count(steps)) - warm
    assert growth[:, 0].max() < 1 << 20 and not growth[:, 1].any()

"""Fresh envs from a named pool, and what `ps` shows of a pool's episodes and memory."""

import functools
import json

import envring
import envring.sb3
import numpy as np
import psutil
import pytest
from compare import play
from episodes import Errand
from helpers import envring_command, wait_until, worker_pids
from toy_envs import Faulty


def test_fresh_envs_have_nothing_of_an_earlier_trainers(own, serve, tmp_path):
    serve()
    make = functools.partial(Errand, diary=tmp_path / "diary")
    envs = envring.make_vec(make, 2, name="errands", fresh=True)
    envs.set_attr("task", 5)
    envs.rebuild(lambda: Errand(7), [1])
    envs.close()
    (envs := envring.attach("errands")).reset()
    assert envs.get_attr("task") == (5, 7)
    envs.close()
    envs = envring.make_vec(make, 2, name="errands", fresh=True)
    assert envs.get_attr("task") == (0, 0) and (tmp_path / "diary").read_text().count("closed") == 3
    envs.set_attr("task", 6)
    envs.close()
    assert own(envring.sb3.attach("errands", fresh=True)).get_attr("task") == [0, 0]
    with pytest.raises(ValueError, match="`name`"):
        envring.make_vec(make, fresh=True)


def test_so_have_native_ones(own, serve):
    serve()
    envs = envring.make_vec("CartPole-v1", 2, name="poles")
    envs.set_parameters(gravity=1.0)
    envs.close()
    (envs := own(envring.attach("poles", fresh=True))).reset()
    assert envs.get_parameters()["gravity"].ravel().tolist() == [9.8, 9.8]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("backend", ["native", "python"])
def test_stats_have_the_episodes(own, mode, backend):
    envs = own(envring.make_vec("Pendulum-v1", 3, autoreset_mode=mode, backend=backend, max_episode_steps=5))
    envs.reset(seed=0)
    assert (envs.stats()["episodes"], envs.stats()["episode_return"]) == (0, None)
    steps = [step for step in play(envs, 11 if mode == "NextStep" else 10)[0] if len(step) == 5]
    stats = envs.stats()
    assert (stats["episodes"], stats["episode_length"]) == (6, 5)
    assert stats["episode_return"] == pytest.approx(sum(step[1].sum() for step in steps) / 6)


def test_the_means_are_of_recent_episodes(own):
    def has_forgotten():
        envs.step([0])
        return envs.stats()["episode_return"] == 1

    envs = own(envring.make_vec(Faulty, length=1, autoreset_mode="SameStep"))
    envs.set_attr("bonus", 9.0)
    envs.reset()
    assert envs.step([0])[1] == 10 == envs.stats()["episode_return"]
    envs.set_attr("bonus", 0.0)
    wait_until(has_forgotten)


def test_ps_shows_one_pool_with_its_shared_memory_counted_once(own, tmp_path):
    ballast, _ = np.ones(25 << 20), own(envring.make_vec("CartPole-v1"))
    envs = own(envring.AsyncVectorEnv([lambda: Faulty(length=int(ballast[0]) + 1)] * 4, context="fork"))
    envs.reset()
    envs.step([0] * 4), envs.step([0] * 4)
    pools = json.loads(envring_command("ps", "--json")[0])
    (name,) = (pool["id"] for pool in pools if [one["pid"] for one in pool["workers"]] == worker_pids(envs))
    (pool,) = json.loads(envring_command("ps", name, "--json")[0])
    workers = list(map(psutil.Process, worker_pids(envs)))
    assert pool["memory_bytes"] == pytest.approx(
        sum(one.memory_full_info().pss for one in (*workers, workers[0].parent())), 0.1
    )
    assert pool["memory_bytes"] < sum(worker["rss_bytes"] for worker in pool["workers"]) / 2
    heading, row = (line.split() for line in envring_command("ps", name)[0].splitlines()[:2])
    assert [row[heading.index(column)] for column in ("RETURN", "LENGTH")] == ["3", "2"]
    envring_command("ps", name, "--prometheus", tmp_path / "out")
    text = (tmp_path / "out").read_text()
    assert f'envring_episode_return{{pool="{name}",env="Faulty"}} 3.0' in text and "CartPole" not in text
    assert "there is no pool" in envring_command("ps", "absent", status=1)[1]

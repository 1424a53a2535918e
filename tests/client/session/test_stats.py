"""Where the time and the memory go."""

import time
import warnings

import envring
import psutil
from envring.sb3 import StatsCallback, make_vec_env
from helpers import worker_pids
from stable_baselines3 import A2C
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_envs import Faulty


def test_time_in_envs_is_told_apart_from_time_in_the_learner(own):
    envs = own(envring.AsyncVectorEnv([Faulty, lambda: Faulty(delay=0.05, length=99), Faulty]))
    envs.reset()
    for _ in range(5):
        envs.step([0] * 3)
        time.sleep(0.02)
    stats = envs.stats()
    # Sleeps give lower bounds only.
    assert stats["env_seconds"] >= 0.25 and stats["learner_seconds"] >= 0.08
    assert 0.2 <= stats["env_work_seconds"] <= stats["env_seconds"]
    assert stats["env_seconds"] + stats["learner_seconds"] <= stats["window_seconds"]
    assert 0.04 <= stats["latency_seconds"]["p50"] <= stats["latency_seconds"]["max"]
    assert (stats["steps"], stats["slowest_env"]) == (15, 1) and stats["steps_per_second"] > 0
    for env, worker in enumerate(stats["workers"]):
        process = psutil.Process(worker["pid"])
        assert (worker["envs"], worker["open_fds"], worker["restarts"]) == ([env], process.num_fds(), 0)
        assert abs(worker["rss_bytes"] - process.memory_info().rss) < 1 << 20


def test_a_leak_is_named_once(own):
    envs = own(envring.AsyncVectorEnv([Faulty, lambda: Faulty(leak=1 << 20, delay=0.02)], context="forkserver"))
    envs.reset()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2000):
            if envs.step([0, 0]) and caught:
                break
        for _ in range(80):
            envs.step([0, 0])
    (warning,) = caught
    assert f"env 1 (pid {worker_pids(envs)[1]}) grows steadily" in str(warning.message)
    assert envs.stats()["workers"][1]["growth_bytes_per_second"] > 0


def test_the_callback_writes_to_tensorboard(own, tmp_path):
    envs = own(make_vec_env("CartPole-v1", 2, vec_env_kwargs={"start_method": "fork"}))
    A2C("MlpPolicy", envs, tensorboard_log=str(tmp_path)).learn(50, StatsCallback(), log_interval=1)
    tags = EventAccumulator(str(tmp_path / "A2C_1")).Reload().Tags()["scalars"]
    names = ("steps_per_second", "env_share", "core_wait_share", "latency_p99_ms", "worker_rss_mib")
    assert {f"envring/{name}" for name in names} <= set(tags)

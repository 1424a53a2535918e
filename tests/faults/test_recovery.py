"""step_timeout, on_failure="restart" and max_worker_memory."""

import os
import signal

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from envring.sb3 import make_vec_env
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import worker_pids
from stable_baselines3.common.monitor import load_results
from toy_envs import ABORT, DAWDLE, HANG, RAISE, Faulty, Sampled

pytestmark = pytest.mark.filterwarnings("ignore:restarted a worker")
FAILURE = "envring.failure"


def restarts(envs):
    return [worker["restarts"] for worker in envs.stats()["workers"]]


def test_a_stuck_env_raises_with_its_stack(own):
    envs = own(envring.make_vec(Faulty, 3, workers=1, step_timeout=0.5))
    envs.reset()
    with pytest.raises(envring.StepTimeout, match=r"(?s)env 1 did not finish.*in misbehave"):
        envs.step([0, HANG, 0])


def test_envs_that_share_a_worker_are_timed_each_on_its_own(own):
    envs = own(envring.make_vec(Faulty, 8, workers=1, step_timeout=2))
    envs.reset()
    assert list(envs.step([DAWDLE] * 8)[1]) == [1] * 8


def test_a_stopped_worker_counts_as_stuck(own):
    envs = own(envring.make_vec("CartPole-v1", 2, step_timeout=0.5, on_failure="restart"))
    envs.reset()
    os.kill(worker_pids(envs)[0], signal.SIGSTOP)
    while not (result := envs.step([0, 1]))[3].any():
        pass
    assert "step_timeout" in result[4][FAILURE][0]


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("fault", "reason"), [(ABORT, "SIGABRT"), (RAISE, "ZeroDivisionError"), (HANG, "step_timeout")]
)
def test_a_restart_truncates_that_workers_episodes_and_no_others(own, mode, fault, reason):
    envs = own(envring.make_vec(Faulty, 4, autoreset_mode=mode, workers=2, on_failure="restart", step_timeout=1))
    envs.set_attr("bonus", [10, 20, 30, 40])
    first, _ = envs.reset(seed=0)
    last = envs.step([0] * 4)[0]
    with pytest.warns(RuntimeWarning, match=reason):
        obs, rewards, terminated, truncated, info = envs.step([0, 0, 0, fault])
    assert (list(rewards), list(truncated), terminated.any()) == ([12, 22, 0, 0], [False, False, True, True], False)
    if mode == AutoresetMode.SAME_STEP:
        assert_same(np.stack(info["final_obs"][2:]), last[2:])
        info = info["final_info"]
    else:
        assert_same(obs[2:], last[2:])
        obs = (
            envs.step([0] * 4)[0]
            if mode == AutoresetMode.NEXT_STEP
            else envs.reset(options={"reset_mask": truncated})[0]
        )
    assert list(info["_" + FAILURE]) == list(truncated) and reason in info[FAILURE][2]
    assert list(obs[2:, 0]) == [0, 0] and list(obs[:2, 1]) == list(first[:2, 1])
    assert len({*obs[2:, 1], *first[:, 1]}) == 6
    assert list(envs.step([0] * 4)[1][2:]) == [31, 41]
    assert restarts(envs) == [0, 1]


def test_a_lost_episode_ends_with_its_last_observation_of_any_space(own):
    space = spaces.Dict(text=spaces.Text(20, min_length=10), box=spaces.Box(0, 1, (2,)))
    envs = own(envring.make_vec(lambda: Sampled(space), 1, autoreset_mode="SameStep", on_failure="restart"))
    last, _ = envs.reset(seed=0)
    envs.processes[0].kill()
    envs.processes[0].join()
    obs, *_, info = envs.step([0])
    assert_same(info["final_obs"][0], {"text": last["text"][0], "box": last["box"][0]})
    assert obs["text"] != last["text"] and obs in envs.observation_space


def test_monitors_files_keep_their_rows(own, tmp_path):
    envs = own(
        make_vec_env(
            Faulty, 2, 0, monitor_dir=str(tmp_path), vec_env_kwargs={"start_method": "fork"}, on_failure="restart"
        )
    )
    envs.reset()
    for actions in [[0, 0]] * 6 + [[ABORT, 0]] + [[0, 0]] * 5:
        infos = envs.step(actions)[3]
        assert (FAILURE in infos[0]) == infos[0]["TimeLimit.truncated"] == (actions[0] == ABORT)
    assert list(load_results(str(tmp_path))["l"]) == [5] * 4
    times = [float(row.split(",")[2]) for row in (tmp_path / "0.monitor.csv").read_text().splitlines()[2:]]
    assert times == sorted(times)


def test_a_crash_loop_ends_in_an_error(own, tmp_path):
    envs = own(envring.make_vec(Faulty, 1, on_failure="restart"))
    envs.reset()
    with pytest.raises(envring.WorkerDied, match=r"(?s)crash loop.*SIGABRT"):
        for _ in range(100):
            envs.step([ABORT])

    envs = own(envring.make_vec(lambda: 1 / 0 if os.path.exists("broken") else Faulty(), 1, on_failure="restart"))
    envs.reset()
    (tmp_path / "broken").touch()
    with pytest.raises(envring.WorkerDied, match=r"(?s)crash loop.*ZeroDivisionError"):
        envs.step([ABORT])


def test_misuse_is_an_error_and_no_restart(own):
    envs = own(envring.make_vec("LunarLander-v3", 1, on_failure="restart"))
    with pytest.raises(gym.error.ResetNeeded):
        envs.step([0])
    with pytest.raises(AttributeError):
        envs.get_attr("missing")
    assert restarts(envs) == [0]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_leaking_worker_is_replaced_between_episodes_with_the_same_numbers(own, mode):
    # Not forks of this process, whose free heap would take the leak in with no growth.
    env_fns = [lambda: Faulty(leak=10 << 20), Faulty]
    baseline = own(envring.AsyncVectorEnv(env_fns, context="forkserver")).stats()["workers"][1]["rss_bytes"]
    ours = own(
        envring.AsyncVectorEnv(
            env_fns, context="forkserver", autoreset_mode=mode, max_worker_memory=baseline + (80 << 20)
        )
    )
    theirs = own(gym.vector.SyncVectorEnv([Faulty] * 2, autoreset_mode=mode))
    assert_same(*((envs.set_attr("bonus", 7), envs.reset(seed=0)) for envs in (ours, theirs)))
    # Under the sanitizer a worker may start 30 MiB below the baseline, and so last an episode longer.
    for _ in range(60):
        assert_same(ours.step([0, 0]), theirs.step([0, 0]))
        assert ours.stats()["workers"][0]["rss_bytes"] < baseline + (140 << 20)  # the limit and one episode
    assert restarts(ours)[0] >= 3 and restarts(ours)[1] == 0


@pytest.mark.filterwarnings("ignore:restarted a worker")
def test_a_bad_reset_option_is_the_callers_error_and_no_crash_loop(own):
    envs = own(envring.make_vec("CartPole-v1", 4, backend="python", on_failure="restart"))
    envs.reset()
    for _ in range(6):
        with pytest.raises(ValueError, match="bound"):
            envs.reset(options={"low": 1, "high": 0})
    envs.reset(seed=0)
    assert envs.step(np.zeros(4, int))[1].tolist() == [1] * 4

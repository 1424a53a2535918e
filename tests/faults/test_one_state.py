"""A pool has one state, whatever threads, signals and deaths do to it."""

import concurrent.futures
import gc
import os
import random
import signal
import threading
import time

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from envring._core import Call
from helpers import PROBE_ENV, is_interrupted, kill_worker, processes_of, resources, wait_until, wait_until_gone
from stable_baselines3.common.vec_env import VecNormalize
from toy_envs import DAWDLE, RAISE, Faulty

pytestmark = pytest.mark.filterwarnings("ignore:restarted a worker")
FORK = {"vec_env_kwargs": {"start_method": "fork"}}
FACES = pytest.mark.parametrize(
    "make", [envring.make_vec, lambda *a, **k: envring.sb3.make_vec_env(*a, **k, **FORK)], ids=["gymnasium", "sb3"]
)
NOTHING = np.zeros(2, int)


@FACES
@pytest.mark.parametrize(("victim", "kind"), [("template", envring.WorkerDied), ("server", envring.ServerGone)])
def test_once_a_pool_has_ended_every_call_raises_the_same_error(own, make, victim, kind):
    envs = own(make("CartPole-v1", 2, on_failure="restart"))
    envs.reset()
    envs.step_async(NOTHING)
    process = processes_of(envs)[victim]
    process.kill()
    wait_until_gone([process])
    with pytest.raises(kind, match=victim) as first:
        wait_until(lambda: not envs.stats())
    calls = [envs.snapshot, envs.step_wait, envs.reset, envs.stats, envs.get_parameters, envs.step_wait]
    for call in [*calls, lambda: envs.step(NOTHING), lambda: envs.get_attr("np_random_seed")]:
        with pytest.raises(kind) as again:
            call()
        assert str(again.value) == str(first.value)


@pytest.mark.parametrize("face", ["gymnasium", "sb3"])
def test_a_call_from_another_thread_takes_its_turn_between_steps(own, face):
    if face == "sb3":  # whose wrappers call the two halves of a step themselves
        envs = own(
            VecNormalize(envring.sb3.make_vec_env(Faulty, 2, env_kwargs={"length": 10**9}, **FORK), False, False, False)
        )
    else:
        envs = own(envring.make_vec(Faulty, 2, length=10**9))
    envs.reset()
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        asking = other.submit(lambda: [list(envs.get_attr("steps")) for _ in range(300)])
        steps = 0
        while not asking.done() or steps < 300:
            steps += 1
            assert envs.step(NOTHING)[1].tolist() == [steps] * 2
        answers = asking.result()
        assert answers == sorted(answers) and all(first == second for first, second in answers)

        envs.step_async(NOTHING)
        assert list(other.submit(envs.get_attr, "steps").result()) == [steps + 1] * 2
        assert other.submit(envs.step_wait).result()[1].tolist() == [steps + 1] * 2
        envs.step_async(np.array([0, RAISE]))
        assert list(other.submit(envs.get_attr, "steps").result()) == [steps + 2, steps + 1]
        with pytest.raises(ZeroDivisionError):
            envs.step_wait()


@FACES
def test_step_calls_halves_that_the_user_has_put_in(own, make):
    envs, calls = own(make("CartPole-v1", 2)), []
    subclass = type(
        "Own", (type(envs),), {"step_wait": lambda self: calls.append("class") or super(subclass, self).step_wait()}
    )
    derived = own(subclass([lambda: gym.make("CartPole-v1")] * 2))
    wait = envs.step_wait
    envs.step_wait = lambda: calls.append("instance") or wait()
    for one in (envs, derived):
        one.reset()
        one.step(NOTHING)
    assert calls == ["instance", "class"]


def test_other_threads_run_while_send_waits_for_a_new_worker(own, tmp_path):
    def make():
        if os.path.exists("rebuilding"):
            (tmp_path / "waiting").touch()
            wait_until((tmp_path / "go").exists, 5)
        return Faulty()

    envs = own(envring.make_vec(make, 1, on_failure="restart"))
    envs.reset()
    envs.send([0])
    envs.recv()
    (tmp_path / "rebuilding").touch()
    kill_worker(envs)
    helper = threading.Thread(target=lambda: (wait_until((tmp_path / "waiting").exists), (tmp_path / "go").touch()))
    time.sleep(0.2)  # for the news to arrive, since asking for it would read it
    helper.start()
    envs.send(np.array([0]))
    assert envs.recv()[3].tolist() == [True] and envs.stats()["workers"][0]["restarts"] == 1
    helper.join()


@FACES
def test_after_ctrl_c_at_any_moment_every_call_works(own, make):
    envs, chance = own(make("CartPole-v1", 2)), random.Random(0)

    def forever(call):
        while True:
            call()

    envs.reset()
    calls = [lambda: envs.step(NOTHING)] * 8 + [envs.reset]
    for _ in range(1500):
        assert is_interrupted(lambda: forever(chance.choice(calls)), chance.uniform(1e-5, 3e-4))
        chance.choice([envs.reset, envs.snapshot, calls[0], lambda: envs.get_attr("gravity")])()


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ctrl_c_during_a_restart_does_not_lose_the_truncation(own, tmp_path, mode):
    def make():
        wait_until(lambda: not os.path.exists("wait"))
        return Faulty()

    envs = own(envring.make_vec(make, 2, autoreset_mode=mode, on_failure="restart"))
    envs.reset()
    last = envs.step(NOTHING)[0]
    (tmp_path / "wait").touch()
    kill_worker(envs)
    assert is_interrupted(lambda: (envs.step_async(NOTHING), envs.step_wait()), 0.2)
    (tmp_path / "wait").unlink()
    envs.step_async(NOTHING)
    envs._turns.abandon()  # as a Ctrl-C in step() does, wherever the first one came
    observations, _, _, truncated, infos = envs.step(NOTHING)
    assert truncated.tolist() == [True, False]
    assert_same(infos["final_obs"][0] if mode == "SameStep" else observations[0], last[0])


def test_a_signal_handler_may_use_the_pool_that_it_interrupts(own):
    envs, seen = own(envring.make_vec(Faulty, 2)), []
    envs.reset()
    before = signal.getsignal(signal.SIGUSR1)

    def step_under(handler):
        signal.signal(signal.SIGUSR1, lambda *_: seen.append(handler()))
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        try:
            return envs.step([DAWDLE, 0])[1].tolist()
        finally:
            signal.signal(signal.SIGUSR1, before)

    assert step_under(lambda: envs.stats()["num_envs"]) == [1, 1]
    with pytest.raises(envring.Error, match="signal handler"):
        step_under(lambda: envs.get_attr("steps"))
    assert seen == [2, (2, 2)] and envs.step(NOTHING)[1].tolist() == [3, 3]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_snapshot_after_a_restart_continues_as_its_run_does(own, mode):
    envs = own(envring.make_vec("Hopper-v5", 2, autoreset_mode=mode, on_failure="restart"))
    actions = np.zeros((2, 3))
    envs.reset(seed=0)
    last = envs.step(actions)[0]
    kill_worker(envs)
    snapshot = envs.snapshot()
    other = own(envring.make_vec("Hopper-v5", 2, autoreset_mode=mode))
    assert_same(other.restore(snapshot), last)
    assert other.snapshot() == snapshot
    expected = [envs.step(actions) for _ in range(4)]
    assert expected[0][3].all()
    assert_same([other.step(actions) for _ in range(4)], expected)


def test_close_unmaps_the_segment_unless_a_view_is_left():
    gc.collect()
    before = resources()["mappings"]
    for keeps_a_view in (False, True):
        envs = envring.make_vec("CartPole-v1", 2, vector_kwargs={"copy": not keeps_a_view})
        observations, _ = envs.reset()
        envs.close()
        assert resources()["mappings"] == before + keeps_a_view
        del observations
        assert resources()["mappings"] == before


def test_a_native_step_that_throws_adds_nothing_to_its_episode(own):
    envs = own(envring.sb3.make_vec_env(PROBE_ENV, env_kwargs={"length": 3, "max_episode_steps": 3}))
    envs.reset()
    for _ in range(2):
        envs.step(np.array([0]))
        with pytest.raises(envring.Error, match="env 0: told to throw"):
            envs.step(np.array([RAISE]))
    episode = envs.step(np.array([0]))[3][0]["episode"]
    assert (episode["r"], episode["l"]) == (6, 3)


@pytest.mark.parametrize(
    ("target", "backend"), [("CartPole-v1", "python"), ("CartPole-v1", "native"), (PROBE_ENV, "native")]
)
@pytest.mark.parametrize("on_failure", ["raise", "restart"])
def test_a_worker_refuses_a_call_that_is_unknown_or_not_for_its_role(own, target, backend, on_failure):
    envs = own(envring.make_vec(target, 2, backend=backend, on_failure=on_failure))
    with pytest.raises(ValueError, match="unknown call"):
        envs._pool.handle.call([1], [(200,)], False)
    if target == PROBE_ENV:
        with pytest.raises(ValueError, match="does not take the call GetAttr"):
            envs._pool.handle.call([1], [(Call.GetAttr,)], False)
    envs.reset()


def test_a_new_worker_whose_threads_cannot_step_its_envs_is_refused(own, tmp_path):
    def make():
        env = gym.make("CartPole-v1")
        return gym.wrappers.ClipReward(env, 0, 0.5) if os.path.exists("changed") else env

    envs = own(envring.AsyncVectorEnv([make] * 2, on_failure="restart"))
    envs.reset()
    (tmp_path / "changed").touch()
    processes_of(envs)["worker"].kill()
    with pytest.raises(envring.WorkerDied, match=r"(?s)differ from the first ones.*ClipReward"):
        envs.step(NOTHING)

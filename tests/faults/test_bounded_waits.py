"""With a step timeout, every wait inside a step ends."""

import concurrent.futures
import os
import time

import envring
import pytest
from helpers import processes_of, wait_until_gone
from toy_envs import ABORT, HANG, Faulty
from video import Painted, decode

BOUNDED = {"step_timeout": 1, "on_failure": "restart"}


def hanging_when(flag):
    def make():
        if os.path.exists(flag):
            if flag == "once":
                os.remove(flag)
            time.sleep(1000)
        return Faulty()

    return make


def a_constructor_hangs_once():
    envs = envring.make_vec(hanging_when("once"), **BOUNDED)
    envs.reset()
    yield envs
    open("once", "w").close()
    failure = envs.step([ABORT])[4]["envring.failure"][0]
    assert "did not build its envs" in failure and "in make" in failure


def a_constructor_always_hangs():
    envs = envring.make_vec(hanging_when("always"), **BOUNDED)
    envs.reset()
    yield envs
    open("always", "w").close()
    with pytest.raises(envring.WorkerDied, match=r"(?s)crash loop.*did not build its envs"):
        envs.step([ABORT])


def a_replayed_set_attr_always_hangs():
    class Slow(Faulty):
        level = property(fset=lambda *_: os.path.exists("replaying") and time.sleep(1000), fget=lambda _: 0)

    envs = envring.make_vec(Slow, **BOUNDED)
    envs.reset()
    envs.set_attr("level", 1)
    yield envs
    open("replaying", "w").close()
    with pytest.raises(envring.WorkerDied, match=r"(?s)crash loop.*did not finish"):
        envs.step([ABORT])


def a_frame_hangs():
    envs = envring.make_vec(Painted, length=99, spoil=lambda _: time.sleep(1000), **BOUNDED)
    envs = envring.RecordVideo(envs, "hung", step_trigger=lambda step: step == 0, video_length=50)
    envs.reset()
    yield envs
    assert [envs.step([0])[3][0] for _ in range(4)] == [False, False, False, True]
    assert len(decode("hung/rl-video-step-0.mp4")[0]) == 2


def is_stopped(victim, error):
    envs = envring.make_vec(Faulty, **BOUNDED)
    envs.reset()
    processes = processes_of(envs)
    yield envs
    processes[victim].suspend()
    envs.step([0])
    if victim == "template":
        assert envs.stats()["num_envs"] == 1
    for _ in range(2):
        with pytest.raises(error, match=f"{victim}.* answer"):
            envs.step([HANG])
    envs.close()
    wait_until_gone(processes.values())


@pytest.mark.filterwarnings("ignore:restarted a worker", "ignore:Recording")
def test_whatever_hangs_or_is_stopped(own):
    """They only wait, so all go on at once. Each sets itself up, and yields its envs."""
    cases = [a_constructor_hangs_once(), a_constructor_always_hangs(), a_frame_hangs()]
    cases += [is_stopped("template", envring.WorkerDied), is_stopped("server", envring.ServerGone)]
    cases += [a_replayed_set_attr_always_hangs()]
    threads = concurrent.futures.ThreadPoolExecutor(len(cases))
    for case in cases:
        own(next(case))
    assert [future.result(120) for future in [threads.submit(list, case) for case in cases]] == [[]] * len(cases)
    threads.shutdown()

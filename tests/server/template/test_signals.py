"""A pool lives through a scheduler's signals for as long as its trainer does."""

import contextlib
import os
import signal
import subprocess
import time

import envring
import psutil
import pytest
from helpers import descendants, finish, start_script, wait_until, wait_until_gone
from toy_envs import Faulty

TRAINER = """
    import os, signal, sys, numpy as np, envring, helpers, toy_envs
    WARNINGS = [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT]
    for number in WARNINGS:
        signal.signal(number, lambda number, _: os.write(1, b"%d\\n" % number))
    if __name__ == "__main__":
        keywords = {"vector_kwargs": {"context": sys.argv[1]}, "step_timeout": 1}
        python = envring.make_vec(toy_envs.Faulty, 2, closed_file="closed", length=10**9, **keywords)
        native = envring.make_vec("CartPole-v1", 2, render_mode="rgb_array", **keywords)
        native = envring.RecordVideo(native, "videos", step_trigger=lambda step: step == 0, video_length=10**6)
        plugin = envring.make_vec(helpers.PROBE_ENV, 2, **keywords)
        python.reset(), native.reset(), plugin.reset()
        print("ready", flush=True)
        for line in sys.stdin:
            signal.signal(signal.SIGTERM, signal.SIG_DFL if line == "unguard\\n" else signal.getsignal(signal.SIGTERM))
            python.step_async([toy_envs.DAWDLE if line == "dawdle\\n" else 0, 0])
            print("stepping", flush=True)
            native.step(np.zeros(2, int)), plugin.step(np.zeros(plugin.action_space.shape, plugin.action_space.dtype))
            print(python.step_wait()[1][0], flush=True)
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_job_is_warned_suspended_and_ended(tmp_path, method):
    source = TRAINER.replace("sys.argv[1]", repr(method))
    trainer = start_script(
        tmp_path, source, {"SDL_VIDEODRIVER": "dummy"}, stdin=subprocess.PIPE, start_new_session=True
    )

    def read():
        return trainer.stdout.readline().strip()

    def begin_step(kind=""):
        print(kind, file=trainer.stdin, flush=True)
        assert read() == "stepping"

    def signal_all(number):
        for process in job:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    try:
        assert read() == "ready"
        job = [psutil.Process(trainer.pid), *descendants(trainer.pid)]
        assert {"envring-server", "envring-worker", "envring-recorder"} < {process.name() for process in job}
        for turn, number in enumerate([signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT]):
            signal_all(number)
            assert read() == str(int(number))
            begin_step()
            assert float(read()) == turn + 1

        begin_step("dawdle")
        time.sleep(0.15)
        signal_all(signal.SIGSTOP)
        time.sleep(1.5)
        job[0].resume()  # first, so that it finds the step unfinished
        time.sleep(0.15)
        signal_all(signal.SIGCONT)
        assert read() == "6.0"

        begin_step("unguard")
        read()
        signal_all(signal.SIGTERM)
        wait_until_gone(job)
    finally:
        trainer.kill()
    assert finish(trainer, status=-signal.SIGTERM) == ("", "")
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize("env", [Faulty, "CartPole-v1"])
def test_terminate_ends_a_worker(own, env):
    envs = own(envring.make_vec(env, 2))
    envs.reset()
    worker = envs.processes[0]
    worker.terminate()
    worker.join(10)
    assert not worker.is_alive()
    with pytest.raises(envring.WorkerDied, match="killed by SIGTERM"):
        envs.step([0, 0])


def test_terminate_runs_the_envs_own_handler(own, tmp_path):
    def handle(_):
        signal.signal(signal.SIGTERM, lambda *_: (tmp_path / "handled").touch())

    envs = own(envring.AsyncVectorEnv([Faulty]))
    envs.call("evaluate", handle)
    envs.processes[0].terminate()
    wait_until((tmp_path / "handled").exists)
    assert envs.get_attr("length") == (5,)


def test_a_program_that_an_env_runs_can_be_signalled(own):
    def run(_):
        sleeper = subprocess.Popen(["sleep", "100"])
        os.kill(sleeper.pid, signal.SIGUSR1)
        return sleeper.wait(10)

    assert own(envring.AsyncVectorEnv([Faulty])).call("evaluate", run) == (-signal.SIGUSR1,)

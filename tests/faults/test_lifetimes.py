"""However a trainer ends, no process and no file remains."""

import gc
import os
import signal
import subprocess
import threading
import time

import envring
import numpy as np
import psutil
import pytest
from envring.sb3 import SubprocVecEnv
from helpers import descendants, finish, start_script, wait_until, wait_until_gone, worker_pids
from toy_envs import DAWDLE, HANG, Faulty

TRAINER = """
    import os, sys, time, numpy as np, envring
    from toy_envs import Faulty
    pools = [envring.make_vec("Walker2d-v5", 4), envring.make_vec(Faulty, 2, closed_file="closed")]
    os.remove("closed")  # of the env that was built in the trainer
    for envs in pools:
        envs.reset()
    if os.environ["ENDING"] == "fork and kill":
        if os.fork() == 0:
            os.read(0, 1)
            os._exit(0)
    print(flush=True)
    if os.environ["ENDING"] in ("exception", "exit"):
        input()
        sys.exit(0 if os.environ["ENDING"] == "exit" else 1 / 0)
    while True:
        pools[0].step(np.zeros((4, 6)))
        pools[1].step([0, 0])
"""


@pytest.mark.parametrize("ending", ["exit", "exception", "interrupt", "kill", "fork and kill"])
def test_nothing_is_left(tmp_path, ending):
    (tmp_path / "temp").mkdir()
    (tmp_path / "shm").mkdir()
    own_shm = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind shm /dev/shm && exec "$@"', "-"]
    variables = {"ENDING": ending, "TMPDIR": str(tmp_path / "temp")}
    trainer = start_script(tmp_path, TRAINER, variables, prefix=own_shm, stdin=subprocess.PIPE, start_new_session=True)
    assert trainer.stdout.readline() == "\n"
    # The trainer's own fork stays in its process group. Ours all leave it.
    ours = [process for process in descendants(trainer.pid) if os.getpgid(process.pid) != trainer.pid]
    assert len(ours) == 7  # two servers, two templates and three workers
    if ending in ("exit", "exception"):
        print(file=trainer.stdin, flush=True)
    elif ending == "interrupt":
        os.killpg(trainer.pid, signal.SIGINT)
    else:
        trainer.kill()
    wait_until_gone(ours)
    _, errors = finish(trainer, status=None)
    assert errors.count("Traceback") == (ending in ("exception", "interrupt"))
    assert {path.name for path in tmp_path.rglob("*")} == {"script.py", "temp", "shm", "closed"}


def test_close_closes_every_env_even_beside_a_hanging_one(tmp_path):
    before = set(descendants())
    envs = envring.AsyncVectorEnv([lambda i=i: Faulty(closed_file=f"closed{i}") for i in range(4)], workers=2)
    os.remove("closed0")  # of the env that was built in the trainer
    envs.reset()
    envs.step_async([HANG, 0, 0, 0])
    wait_until((tmp_path / "hanging").exists)
    with pytest.warns(UserWarning, match="pending call"):
        envs.close(timeout=0.1)
    assert len(list(tmp_path.glob("closed*"))) == 4
    assert set(descendants()) == before


def test_close_ends_an_env_that_will_not_close_and_all_that_it_started(monkeypatch, capfd):
    class Stubborn(Faulty):
        def __init__(self):
            super().__init__()
            self.helpers = [subprocess.Popen(["sleep", "1000"], start_new_session=apart) for apart in (False, True)]

        def close(self):
            time.sleep(1000)

    monkeypatch.setenv("ENVRING_CLOSE_TIMEOUT", "0.3")
    envs = SubprocVecEnv([Stubborn] * 2, "fork")
    processes = descendants(psutil.Process(worker_pids(envs)[0]).ppid())
    assert len(processes) == 6
    envs.close()
    wait_until_gone(processes)
    assert "did not close its envs in time" in capfd.readouterr().err


def test_an_interrupted_step_is_drained_by_the_next_call(own):
    envs = own(envring.AsyncVectorEnv([Faulty] * 2))
    envs.reset()
    envs.step_async([DAWDLE, 0])
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        envs.step_wait()
    assert list(envs.step([0, 0])[1]) == [2, 2]


def test_another_thread_runs_during_a_step_and_may_close_the_pool(tmp_path):
    envs = envring.AsyncVectorEnv([Faulty])
    envs.reset()
    closer = threading.Thread(target=lambda: (wait_until((tmp_path / "hanging").exists), envs.close()))
    closer.start()
    with pytest.raises(envring.Error, match="closed"):
        envs.step([HANG])
    closer.join()


def test_a_pool_that_is_dropped_is_closed():
    before = set(descendants())
    envring.make_vec("CartPole-v1", 2).reset()
    gc.collect()
    assert set(descendants()) == before


def test_a_fork_of_the_trainer_cannot_use_or_end_the_pool(own):
    envs = own(envring.make_vec("CartPole-v1", 2))
    envs.reset()
    if (pid := os.fork()) == 0:
        try:
            envs.reset()
        except envring.Error:
            envs.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0
    assert list(envs.step(np.zeros(2, int))[1]) == [1, 1]


@pytest.mark.parametrize("backend", ["native", "python"])
def test_every_process_of_an_idle_pool_sleeps(own, backend, monkeypatch):
    # OpenBLAS's own threads spin for a while after they start, and are not ours.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    before = set(descendants())
    envs = own(envring.make_vec("HalfCheetah-v5", 16, backend=backend, vector_kwargs={"context": "forkserver"}))
    envs.reset()
    for _ in range(20):
        envs.step(envs.action_space.sample())
    threads = [psutil.Process(thread.id) for process in set(descendants()) - before for thread in process.threads()]
    wait_until(lambda: all(thread.status() == psutil.STATUS_SLEEPING for thread in threads))

    # A thread that polled would be switched out thousands of times.
    switches = sum(sum(thread.num_ctx_switches()) for thread in threads)
    time.sleep(1)
    assert sum(sum(thread.num_ctx_switches()) for thread in threads) - switches < 100

"""The cause of a crash is never lost."""

import os
import signal
import threading
import traceback

import envring
import numpy as np
import psutil
import pytest
from envring.sb3 import SubprocVecEnv
from helpers import descendants, run_script, wait_until_gone, worker_pids
from toy_envs import ABORT, EXIT, RAISE, SEGFAULT, Faulty

FACES = pytest.mark.parametrize(
    "face", [envring.AsyncVectorEnv, lambda fns, **keywords: SubprocVecEnv(fns, "fork", **keywords)]
)


class TwoArguments(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


class Prefixed(Exception):
    def __init__(self, text):
        super().__init__(f"broken: {text}")


def holding_a_lock():
    error = KeyError("locked")
    error.lock = threading.Lock()
    return error


@FACES
@pytest.mark.parametrize(
    "error", [None, lambda: TwoArguments(1, 2), lambda: Prefixed("arm"), holding_a_lock, EOFError, StopIteration]
)
def test_an_exception_keeps_its_type_and_shows_the_workers_traceback(own, face, error):
    envs = own(face([lambda: Faulty(error=error)] * 3, workers=2))
    envs.reset()
    expected = error() if error else ZeroDivisionError("told to raise")
    with pytest.raises(type(expected)) as raised:
        envs.step([0, 0, RAISE])
    assert type(raised.value) is type(expected) and str(raised.value) == str(expected)
    shown = "".join(traceback.format_exception(raised.value))
    assert "env 2 in step()" in shown and "in misbehave" in shown
    assert list(envs.step([0, 0, 0])[1]) == [2, 2, 1]


def test_an_exit_in_an_env_does_not_end_the_trainer(own):
    envs = own(envring.AsyncVectorEnv([Faulty]))
    envs.reset()
    with pytest.raises(envring.Error, match=r"(?s)env 0.*SystemExit: 3"):
        envs.step([EXIT])


@FACES
@pytest.mark.parametrize(("action", "name"), [(SEGFAULT, "SIGSEGV"), (ABORT, "SIGABRT")])
def test_a_crash_names_the_signal_the_env_and_its_python_stack(own, face, action, name):
    envs = own(face([Faulty] * 4, workers=2))
    envs.reset()
    with pytest.raises(envring.WorkerDied, match=rf"(?s)envs 2-3.*{name} in env 3 during step 1.*in misbehave"):
        envs.step([0, 0, 0, action])
    with pytest.raises(envring.WorkerDied):
        envs.reset()


@pytest.mark.parametrize("backend", ["native", "python"])
def test_a_killed_worker_is_named(own, backend):
    envs = own(envring.make_vec("CartPole-v1", 4, backend=backend))
    envs.reset()
    pid = worker_pids(envs)[0]
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(envring.WorkerDied, match=rf"pid {pid}\) was killed by SIGKILL"):
        while True:
            envs.step(np.zeros(4, int))


@pytest.mark.parametrize("victim", ["server", "template"])
def test_the_workers_end_with_their_server_or_template(own, victim):
    before = set(descendants())
    envs = own(envring.make_vec("CartPole-v1", 4))
    envs.reset()
    ours = set(descendants()) - before
    template = psutil.Process(worker_pids(envs)[0]).parent()
    server = next(process for process in ours if process.name() == "envring-server")
    (server if victim == "server" else template).kill()
    with pytest.raises(envring.ServerGone if victim == "server" else envring.WorkerDied, match=victim):
        while True:
            envs.step(np.zeros(4, int))
    wait_until_gone(ours - {server})


def abort_in_a_worker(trainer=os.getpid()):  # noqa: B008
    return Faulty() if os.getpid() == trainer else os.abort()


def test_a_crash_in_the_env_that_gymnasium_builds_in_the_trainer_shows_its_stack(tmp_path):
    script = "import os, envring\ndef make(): os.abort()\nenvring.AsyncVectorEnv([make])"
    _, errors = run_script(tmp_path, script, status=-signal.SIGABRT)
    assert "Aborted" in errors and "line 2 in make" in errors


@FACES
@pytest.mark.parametrize(
    ("failure", "error"), [(lambda: 1 / 0, ZeroDivisionError), (abort_in_a_worker, envring.WorkerDied)]
)
@pytest.mark.parametrize("index", [0, 2])
def test_a_failed_constructor_leaves_no_process(face, failure, error, index):
    before = set(descendants())
    with pytest.raises(error) as raised:
        face([*[Faulty] * index, failure, Faulty])
    assert f"env {index}" in "".join(traceback.format_exception(raised.value))
    assert set(descendants()) == before

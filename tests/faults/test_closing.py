"""Nothing that an env writes at its end is lost, and a long wait names the env and can be ended."""

import concurrent.futures
import gzip
import os
import subprocess
import tempfile
import time
from pathlib import Path

import envring
import gymnasium as gym
import psutil
import pytest
from envring.sb3 import SubprocVecEnv
from helpers import (
    Ballast,
    descendants,
    envring_command,
    is_interrupted,
    is_running,
    memory_limit,
    processes_of,
    start_script,
    wait_until,
    wait_until_gone,
    worker_pids,
)
from stable_baselines3.common import vec_env
from toy_envs import HANG, Faulty


class Writer(Faulty):
    """Its close() waits for the file `go`, and then writes its own."""

    def __init__(self, name, go="go"):
        super().__init__()
        self.name, self.go = name, go

    def close(self):
        if self.draw:  # not the one that is built in the trainer
            Path(f"closing-{self.name}").touch()
            while not os.path.exists(self.go):
                time.sleep(0.01)
            Path(self.name).touch()


def started(envs):
    envs.reset()
    return envs


def test_every_way_of_closing_waits_and_names_the_env(tmp_path, capfd, serve):
    """They only wait, so all go on at once."""
    daemon = serve()
    packed = started(envring.AsyncVectorEnv([Faulty, lambda: Writer("packed")], workers=1))
    timed = started(envring.AsyncVectorEnv([lambda: Writer("timed")], step_timeout=1))
    retired = started(
        SubprocVecEnv([lambda: Writer("retired")], "fork", max_worker_memory=(limit := memory_limit()), step_timeout=1)
    )
    retired.set_attr("ballast", Ballast(limit))
    orphaned = started(SubprocVecEnv([lambda: Writer("orphaned")], "fork"))
    started(envring.AsyncVectorEnv([lambda: Writer("named")], name="named")).close()
    script = """
        import os, envring
        from faults.test_closing import Writer
        envs = envring.AsyncVectorEnv([lambda: Writer("dead")])
        envs.reset()
        os.kill(os.getpid(), 9)
        """
    trainer = start_script(tmp_path, script, stdout=None, stderr=None)
    processes_of(orphaned)["server"].kill()
    endings = [
        packed.close,
        lambda: timed.close(timeout=0.1),
        lambda: [retired.step([0]) for _ in range(5)],
        orphaned.close,
        lambda: envring_command("stop", "named"),
    ]
    with concurrent.futures.ThreadPoolExecutor(len(endings)) as threads:
        try:
            futures, said = [threads.submit(ending) for ending in endings], []
            wait_until(lambda: len(list(tmp_path.glob("closing-*"))) == 6, 60)
            wait_until(lambda: said.append(capfd.readouterr().err) or "".join(said).count("still waiting") == 3, 60)
            assert not any(future.done() for future in futures)
        finally:
            Path("go").touch()
        for future in futures:
            future.result()
    retired.close(), trainer.wait()
    assert "the close() of env 1 in the worker of envs 0-1" in "".join(said)
    assert "the close() of env 0" in daemon.log.read_text()
    wait_until(lambda: all(map(os.path.exists, ["packed", "timed", "retired", "orphaned", "named", "dead"])))


@pytest.mark.parametrize("stuck_in", ["close", "step"])
def test_ctrl_c_ends_the_wait_and_leaves_nothing(stuck_in):
    before = set(descendants())
    envs = started(SubprocVecEnv([lambda: Writer("never")] * 2, "fork"))
    if stuck_in == "step":
        envs.step_async([HANG, 0])
    assert is_interrupted(envs.close, after=1.5)
    assert set(descendants()) <= before and not os.path.exists("never")


def test_after_the_trainers_death_the_wait_is_bounded(tmp_path):
    script = """
        import envring
        from faults.test_closing import Writer
        envs = envring.AsyncVectorEnv([lambda: Writer("never")])
        print(envs.reset(), flush=True)
        input()
        """
    trainer = start_script(tmp_path, script, {"ENVRING_CLOSE_TIMEOUT": "0.5"}, stdin=subprocess.PIPE)
    trainer.stdout.readline()
    processes = descendants(trainer.pid)
    trainer.kill()
    wait_until_gone(processes)
    assert "did not close its envs in time" in trainer.communicate()[1]


@pytest.mark.parametrize("value", ["soon", "10s", "1,5", "-1", "nan", "inf"])
def test_a_bad_timeout_is_an_error(monkeypatch, value):
    monkeypatch.setenv("ENVRING_CLOSE_TIMEOUT", value)
    with pytest.raises(ValueError, match=f"ENVRING_CLOSE_TIMEOUT must be a number.*'{value}'"):
        envring.make_vec("CartPole-v1")


def test_the_daemon_refuses_a_bad_timeout(monkeypatch):
    monkeypatch.setenv("ENVRING_CLOSE_TIMEOUT", "soon")
    assert "ENVRING_CLOSE_TIMEOUT must be" in envring_command("serve", status=1)[1]


class Hoarder(Faulty):
    """It has no close(), so its data reaches the disk only when it is freed."""

    def __init__(self, name):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory(prefix="scratch", dir=".")
        self.log = gzip.open(name, "wt")  # noqa: SIM115

    def step(self, action):
        time.sleep(1.5 * action)
        self.log.write(f"step {action}\n")
        return super().step(0)


@pytest.mark.parametrize("workers", [None, 1])
def test_envs_are_freed_after_a_pending_step(workers):
    def left_by(name, cls, **keywords):
        env_fns = [lambda i=i: gym.wrappers.NormalizeReward(Hoarder(f"{name}{i}")) for i in range(2)]
        envs = started(cls(env_fns, "fork", **keywords))
        envs.step([0, 0])
        envs.step_async([1, 0])
        envs.close()
        return [gzip.decompress(Path(f"{name}{i}").read_bytes()) for i in range(2)], list(Path().glob("scratch*"))

    ours = left_by("ours", SubprocVecEnv, workers=workers)
    assert ours == left_by("theirs", vec_env.SubprocVecEnv) == ([b"step 0\nstep 1\n", b"step 0\nstep 0\n"], [])


class Encoding(Faulty):
    """Feeds a program, which finishes its file some time after its input has ended."""

    def __init__(self, then):
        super().__init__()
        self.encoder = subprocess.Popen(["sh", "-c", f"cat > part; {then}; mv part whole"], stdin=subprocess.PIPE)
        self.encoder.stdin.write(b"frames")

    def close(self):
        self.encoder.stdin.close()


def test_a_program_that_an_env_leaves_running_finishes_its_file(tmp_path):
    envs = SubprocVecEnv([lambda: Encoding("until [ -e go ]; do sleep 0.05; done")], "fork")
    template = processes_of(envs)["template"]
    envs.close()
    assert is_running(template)
    Path("go").touch()
    wait_until_gone([template])
    assert Path("whole").read_text() == "frames"


def test_but_it_does_not_run_for_ever(monkeypatch):
    monkeypatch.setenv("ENVRING_CLOSE_TIMEOUT", "1.5")
    envs = SubprocVecEnv([lambda: Encoding("sleep 1000")], "fork")
    programs = psutil.Process(worker_pids(envs)[0]).children(recursive=True)
    envs.close()
    assert programs
    wait_until_gone(programs)

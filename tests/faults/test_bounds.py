"""Memory comes back after a large value, too many envs are refused early, and interruptions have no later effect."""

import threading
import time
import warnings

import envring
import numpy as np
import psutil
import pytest
from envring._shared import quiet
from envring.sb3 import SubprocVecEnv
from helpers import ROOT, is_interrupted, run_script, worker_pids
from toy_envs import Faulty

LARGE = 100 << 20


class Bulky(Faulty):
    def step(self, action):
        observation, *rest, _ = super().step(0)
        return observation, *rest, {"text": "x" * LARGE} if action else {}

    def dump(self):
        return np.ones(LARGE, np.uint8)


def check_that_nothing_is_kept(fetch):
    envs = SubprocVecEnv([Bulky], "fork", on_failure="restart")
    envs.reset()
    processes = [psutil.Process(), psutil.Process(worker_pids(envs)[0])]
    before = [process.memory_info().rss for process in processes]
    fetch(envs)
    envs.step([0])
    assert all(now.memory_info().rss - then < LARGE / 2 for now, then in zip(processes, before, strict=True))
    envs.close()


def test_a_large_value_is_not_kept(tmp_path):
    """In a process of its own, since malloc keeps what it takes from the holes that earlier tests have left."""
    script = """
        from test_bounds import LARGE, check_that_nothing_is_kept
        check_that_nothing_is_kept(lambda envs: envs.step([1]))
        check_that_nothing_is_kept(lambda envs: envs.env_method("dump"))
        check_that_nothing_is_kept(lambda envs: envs.step([b"x" * LARGE]))
    """
    run_script(tmp_path, script, {"PYTHONPATH": str(ROOT / "tests/faults")})


@pytest.mark.parametrize(
    "make",
    [
        "envring.SyncVectorEnv([Heavy] * 100_000)",
        "envring.AsyncVectorEnv([Heavy] * 100_000, workers=2)",
    ],
)
def test_envs_that_cannot_fit_are_refused_after_a_few(tmp_path, make):
    script = f"""
        import os, envring, toy_envs
        class Heavy(toy_envs.Faulty):
            def __init__(self):
                super().__init__()
                self.table = b"x" * max(1 << 20, envring._core.available_memory() // 10_000)
                os.write(1, b".")
        try: {make}
        except MemoryError as error: print(error)
        """
    out, _ = run_script(tmp_path, script)
    assert "100000 envs needs about" in out and out.count(".") < 150


class Dawdling(Faulty):
    def envring_save(self):
        time.sleep(0.6)

    def envring_load(self, state):
        pass


@pytest.mark.parametrize(
    "then",
    [
        lambda envs: envs.step([0])[1],
        lambda envs: (envs.send([0]), envs.recv())[1][1],
        lambda envs: (envs.get_attr("steps"), envs.step([0]))[1][1],
        lambda envs: (envs.explain(), envs.step([0]))[1][1],
    ],
)
def test_an_interrupted_call_after_first_ready_steps_has_no_effect(own, then):
    envs = own(envring.AsyncVectorEnv([Dawdling]))
    envs.reset(), envs.send([0]), envs.recv()
    assert is_interrupted(envs.snapshot, after=0.1)
    assert then(envs).tolist() == [2]


def test_our_silence_in_one_thread_hides_no_warning_of_another(recwarn):
    before = list(warnings.filters)
    with quiet.ignoring():
        warnings.warn("ours", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=["theirs"])
        other.start(), other.join()
    warnings.warn("later", stacklevel=1)
    assert [str(one.message) for one in recwarn] == ["theirs", "later"] and warnings.filters == before

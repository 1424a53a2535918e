"""A worker starts and ends as the replaced class's does, and shares what a multiprocessing child shares."""

import contextlib
import ctypes
import json
import multiprocessing as mp
import os
import signal
import socket
import subprocess
from multiprocessing import shared_memory

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT, finish, run_script, slow, start, worker_pids
from sharing import Meeting, use_everything
from toy_envs import Faulty

methods = pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])


@methods
@pytest.mark.parametrize("face", ["gymnasium", slow("sb3")])
def test_an_env_finds_what_it_finds_under_the_replaced_class(tmp_path, face, method):
    flags = ["-X", "utf8", "-X", "faulthandler", "-W", "ignore::ImportWarning", "-b"]
    program = start([*flags, ROOT / "tests/server/template/program.py", face, method], tmp_path, stdin=subprocess.PIPE)
    program.stdin.write("for the trainer alone")
    theirs, ours = map(json.loads, finish(program)[0].splitlines())
    assert ours == theirs
    assert len(ours["farewells"]) >= 4


@methods
def test_a_clusters_job_goes_as_under_the_replaced_class(tmp_path, method):
    jobs = [
        start([ROOT / "tests/server/template/job.py", module, method], tmp_path)
        for module in ("gymnasium.vector", "envring")
    ]
    theirs, ours = (json.loads(finish(job)[0]) for job in jobs)
    assert ours == theirs
    assert len(ours["heard"]) == 4 and ours["facts"][1]["stage"] and ours["distinct draws"] == [2, 2]


@contextlib.contextmanager
def everything(method):
    """Yields shared objects, and a function that says what was done to them."""
    context, memory = mp.get_context(method), shared_memory.SharedMemory(create=True, size=1)
    (near, far), (plug, outlet) = context.Pipe(), socket.socketpair()
    with mp.get_context("fork").Manager() as manager, plug, outlet:
        shared = {
            "semaphore": context.Semaphore(0), "condition": context.Condition(), "event": context.Event(),
            "queue": context.JoinableQueue(), "simple": context.SimpleQueue(), "value": context.Value("d", 0.5),
            "array": context.RawArray("i", 3), "plain": ctypes.c_double(1), "pipe": far, "socket": outlet,
            "memory": memory, "list": manager.list(), "namespace": manager.Namespace(count=1),
        }  # fmt: skip

        def outcome():
            return [
                shared["semaphore"].acquire(timeout=5), shared["event"].is_set(), shared["queue"].get(timeout=5),
                shared["simple"].get(), shared["value"].value, list(shared["array"]), shared["plain"].value,
                near.recv(), plug.recv(2), memory.buf[0], list(shared["list"]), shared["namespace"].count,
            ]  # fmt: skip

        yield shared, outcome
    memory.close()
    memory.unlink()


@methods
def test_what_a_process_can_share_an_env_function_can(own, method):
    with everything(method) as (shared, outcome):
        child = mp.get_context(method).Process(target=use_everything, args=({**shared, "plain": None},))
        child.start()
        child.join()
        expected = outcome()
    with everything(method) as (shared, outcome):
        own(envring.sb3.SubprocVecEnv([lambda: use_everything(shared) or Faulty()], method)).close()
        assert outcome() == expected


@methods
def test_constructors_may_wait_for_each_other(own, method):
    barrier = mp.get_context(method).Barrier(3)
    envs = own(envring.sb3.SubprocVecEnv([lambda: Meeting(barrier)] * 3, method))
    assert sorted(envs.get_attr("place")) == [0, 1, 2]


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_tensors_and_pipes_stay_shared_in_calls_and_after_a_restart(own, method):
    weights, private, late = torch.zeros(2).share_memory_(), torch.zeros(2), torch.zeros(2)

    def make():
        env = Faulty()
        env.weights, env.private = weights, private
        return env

    envs = own(envring.sb3.SubprocVecEnv([make] * 2, method, on_failure="restart"))
    near, far = mp.Pipe()
    envs.set_attr("late", late)
    envs.set_attr("pipe", far)
    envs.reset()
    for turn in (1, 2, 3):
        for tensor in (weights, private, late):
            tensor += 1
        envs.env_method(
            "evaluate", lambda env: env.pipe.send([t[0].item() for t in (env.weights, env.private, env.late)])
        )
        assert [near.recv(), near.recv()] == [[turn, 0, turn]] * 2
        os.kill(worker_pids(envs)[0], signal.SIGKILL)
        with pytest.warns(RuntimeWarning, match="restarted"):
            envs.step(np.zeros(2, int))


def test_a_lock_in_a_call_is_refused_as_by_a_pipe(own):
    envs = own(envring.AsyncVectorEnv([Faulty]))
    with pytest.raises(RuntimeError, match="only be shared between processes through inheritance"):
        envs.set_attr("lock", mp.Lock())
    assert envs.get_attr("length") == (5,)


@methods
def test_unseeded_generators_are_independent_and_seeded_ones_are_kept(tmp_path, method):
    out, _ = run_script(
        tmp_path,
        f"""
        import random, sys, numpy as np, envring, toy_envs
        def distinct():
            envs = [envring.AsyncVectorEnv([toy_envs.Faulty] * 2, context={method!r}) for _ in range(2)]
            draws = sum((pool.call("evaluate", lambda _: (np.random.random(), random.random())) for pool in envs), ())
            print([len(set(column)) for column in zip(*draws)])
        if __name__ == "__main__":
            distinct()
            np.random.seed(1)
            distinct()
        """,
    )
    assert out.splitlines() == ["[4, 4]", "[1, 4]" if method == "fork" else "[4, 4]"]


@methods
def test_a_class_of_a_notebook_exists_once_in_each_process(tmp_path, method):
    cell = f"""if True:
        import dataclasses, enum, gymnasium as gym, envring, toy_envs
        Level = enum.Enum("Level", "EASY HARD")
        class Staged(toy_envs.Faulty):
            calls = 0
            def is_hard(self, level, kind):
                Staged.calls += 1
                return level is Level.HARD and kind is type(self), Staged.calls, level
        gym.register("Staged-v0", "__main__:Staged")
        envs = envring.AsyncVectorEnv([lambda: gym.make("Staged-v0")], context={method!r})
        for turn in (1, 2):
            assert envs.call("is_hard", Level.HARD, Staged) == ((True, turn, Level.HARD),)
        @dataclasses.dataclass
        class Later: number: int
        envs.set_attr("later", Later(1))
        assert envs.get_attr("later") == (Later(1),) and Staged.calls == 0
    """
    finish(start(["-c", cell], tmp_path))


def test_an_env_may_start_processes_and_end_them(own):
    def use_a_pool(_):
        with mp.get_context("fork").Pool(1) as pool:
            sleeper = mp.get_context("fork").Process(target=signal.pause)
            sleeper.start()
            sleeper.terminate()
            sleeper.join()
            return pool.map(abs, [-1]), sleeper.exitcode

    assert own(envring.AsyncVectorEnv([Faulty])).call("evaluate", use_a_pool) == (([1], -signal.SIGTERM),)


@methods
def test_what_gymnasiums_trial_env_does_to_the_trainer_happens_too(tmp_path, method):
    out, err = run_script(
        tmp_path,
        f"""
        import numpy as np, gymnasium as gym, envring, toy_envs
        def drawing():
            env = toy_envs.Faulty()
            env.drawn = np.random.random() if {method == "fork"} else np.random.seed(3)
            return env
        if __name__ == "__main__":
            for cls in (gym.vector.AsyncVectorEnv, envring.AsyncVectorEnv):
                np.random.seed(0)
                envs = cls([drawing], context={method!r})
                print(envs.get_attr("drawn"), np.random.random())
                envs.close()
        """,
    )
    theirs, ours = out.splitlines()
    assert ours == theirs
    assert not err


@pytest.mark.parametrize("mode", ["same", "different"])
def test_each_env_function_runs_as_often_and_where_it_does_under_gymnasium(own, mode):
    def builds(cls):
        count, here = mp.Value("i", 0), []

        def make(index):
            here.append(index)
            with count.get_lock():
                count.value += 1
            return Faulty()

        own(cls([lambda index=index: make(index) for index in range(3)], observation_mode=mode))
        return here, count.value

    assert builds(envring.AsyncVectorEnv) == builds(gym.vector.AsyncVectorEnv)


def test_an_env_function_runs_once_or_the_user_is_told(own):
    def make(index):
        with open("made", "a") as log:
            print(index, file=log)
        return gym.make("CartPole-v1") if index == 0 else type("Own", (gym.Wrapper,), {})(gym.make("CartPole-v1"))

    env_fns = [lambda index=index: make(index) for index in range(4)]
    own(envring.sb3.SubprocVecEnv(env_fns, "fork", backend="python", workers=4))
    assert sorted(np.loadtxt("made")) == [0, 1, 2, 3]
    with pytest.warns(RuntimeWarning, match='a second time.*backend="python" and workers=4'):
        own(envring.AsyncVectorEnv(env_fns))


def test_packed_forks_that_share_data_say_so(own, recwarn):
    table = np.zeros(4)
    env_fns = [lambda: Faulty(length={"part": table[:2]})] * 2
    own(envring.AsyncVectorEnv(env_fns, context="fork", workers=2))
    assert not [warning for warning in recwarn if warning.category is RuntimeWarning]
    with pytest.warns(
        RuntimeWarning, match="envs 0 and 1 share a worker, and their 'length' holds one ndarray"
    ) as said:
        own(envring.AsyncVectorEnv(env_fns, context="fork", workers=1))
    assert said[0].filename == __file__

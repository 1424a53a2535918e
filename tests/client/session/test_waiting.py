"""Workers and a trainer's threads share the cores, and the user's programs see nothing of how."""

import os

import envring
import psutil
import pytest
from helpers import run_script, wait_until, worker_pids
from toy_envs import Faulty

TWO_CORES = "import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
BRAKES = """
import glob, time
def brakes():
    def name(path):
        try:
            with open(path) as file:
                return file.read().strip()
        except OSError:
            return None
    return [name(path) for path in glob.glob("/proc/self/task/*/comm")].count("envring-brake")
def step_until_braked(envs, steps=50_000):
    for step in range(steps):
        envs.step(envs.action_space.sample())
        sum(range(5000))  # a policy
        if step % 500 == 0 and brakes():
            return True
    return False
"""


def with_openmp(folder, source, **variables):
    return run_script(folder, f"{TWO_CORES}\n{BRAKES}\n{source}", {"OMP_NUM_THREADS": "2", **variables})[0].split()


@pytest.mark.venv_only  # PyPI's PyTorch has GNU OpenMP
def test_the_brake_lasts_only_while_the_pool_is_stepped(tmp_path):
    source = """
import torch, envring
from helpers import wait_until
envs = envring.make_vec("CartPole-v1", 4)
envs.reset()
print(brakes(), step_until_braked(envs), torch.get_num_threads())
wait_until(lambda: not brakes())
print(step_until_braked(envs))
if (child := os.fork()) == 0:
    del envs
    os._exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
envs.close()
wait_until(lambda: not brakes())
"""
    assert with_openmp(tmp_path, source) == ["0", "True", "2", "True", "7"]


@pytest.mark.parametrize(
    "variables", [{"OMP_WAIT_POLICY": "ACTIVE"}, {"GOMP_SPINCOUNT": "5"}, {"OMP_NUM_THREADS": "1"}], ids=str
)
def test_there_is_no_brake_where_the_user_has_chosen(tmp_path, variables):
    source = """
import torch, envring
envs = envring.make_vec("CartPole-v1", 4)
envs.reset()
print(step_until_braked(envs, 5000))
"""
    assert with_openmp(tmp_path, source, **variables) == ["False"]


@pytest.mark.venv_only  # PyPI's PyTorch has GNU OpenMP
def test_weights_are_the_same_under_the_brake(tmp_path):
    source = """
import hashlib, torch
from stable_baselines3 import PPO
from stable_baselines3.common import env_util
import envring.sb3
for module, cls in ((env_util, None), (envring.sb3, envring.sb3.SubprocVecEnv)):
    seen = set()
    envs = module.make_vec_env("CartPole-v1", 8, vec_env_cls=cls)
    model = PPO("MlpPolicy", envs, n_steps=128, batch_size=512, seed=0)
    model.learn(2048, lambda *_: seen.add(brakes()) or True)
    print(hashlib.sha256(model.policy.parameters_to_vector().tobytes()).hexdigest(), max(seen) > 0)
"""
    theirs, braked_there, ours, braked_here = with_openmp(tmp_path, source)
    assert (ours, braked_there, braked_here) == (theirs, "False", "True")


class Placed(Faulty):
    def step(self, action):
        return *super().step(action)[:4], {"cores": str(sorted(os.sched_getaffinity(0)))}


@pytest.mark.parametrize("workers", [1, len(os.sched_getaffinity(0))])
def test_an_env_and_an_idle_worker_have_the_cores_that_the_user_gave(own, workers):
    allowed = sorted(os.sched_getaffinity(0))
    envs = own(envring.AsyncVectorEnv([lambda: Placed(length=10**9)] * workers, context="fork", workers=workers))
    envs.reset()

    def seen():
        return {cores for _ in range(2000) for cores in envs.step([0] * workers)[4]["cores"]}

    assert seen() == {str(allowed)}
    wait_until(lambda: all(psutil.Process(pid).cpu_affinity() == allowed for pid in worker_pids(envs)))
    envs.call("evaluate", lambda _: os.sched_setaffinity(0, allowed[-1:]))
    assert seen() == {str(allowed[-1:])}


CROWDED = """
import hashlib, os, threading, time, warnings
import envring
from toy_envs import Faulty

class Busy(Faulty):
    def misbehave(self, action):
        time.sleep({sleep})
        end = time.thread_time() + 0.02 / {n}
        while time.thread_time() < end:
            pass

def hog(data=bytes(1 << 24)):
    while True:
        hashlib.sha256(data)  # without the GIL

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
envs = envring.AsyncVectorEnv([lambda: Busy(length=99)] * {n}, context="fork")
envs.reset()
for _ in range({hogs}):
    threading.Thread(target=hog, daemon=True).start()
for _ in range(30):
    envs.step([0] * {n})
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    stats = [envs.stats() for _ in range(3)][0]
print(*(stats[key] for key in ("env_seconds", "env_work_seconds", "core_wait_seconds")))
for warning in caught:
    print(warning.message)
"""


@pytest.mark.parametrize(("hogs", "n", "sleep"), [(0, 1, 0), (4, 1, 0), (8, 4, 0.02)])
def test_the_envs_work_is_told_apart_from_waiting_for_a_core(tmp_path, hogs, n, sleep):
    figures, *warned = run_script(tmp_path, CROWDED.format(hogs=hogs, n=n, sleep=sleep))[0].splitlines()
    in_envs, work, waited = map(float, figures.split())
    # The envs computed for 0.6 s, and with hogs they had at most a half of their core.
    # They sleep at the same time, so sleeps do not add up.
    assert work >= 0.55 and work + waited <= 1.001 * in_envs
    assert not hogs or waited > 0.4 * in_envs
    assert len(warned) == (hogs > 0) and all("OMP_WAIT_POLICY=PASSIVE" in text for text in warned)

"""envring.collect equals a loop in lockstep, whatever the timing."""

import functools
import multiprocessing
import threading
import time
import types

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
import torch
from compare import assert_same
from envring._rollouts import ahead
from envring._rollouts.pace import Pace
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import PUCK, is_interrupted
from stable_baselines3.common.vec_env import VecMonitor
from toy_envs import DAWDLE, HANG, RAISE, SEGFAULT, Faulty, Sampled
from uneven import MIXED, Jittery, assert_collects_as_a_loop, hurried

BOX = spaces.Box(-1, 1, (2, 3))
NESTED = spaces.Dict(a=spaces.Tuple((BOX, spaces.Discrete(3))), b=spaces.MultiBinary(2))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (BOX, spaces.Discrete(4)),
        (NESTED, NESTED),
        (spaces.Text(5), spaces.Tuple((BOX, NESTED))),
        (spaces.Dict(seen=spaces.Sequence(spaces.Discrete(3)), place=BOX), spaces.Text(3)),
    ],
)
def test_any_space_in_any_mode(own, mode, observation_space, action_space):
    def make():
        return Jittery(Sampled(observation_space, action_space, (0.5, 1, np.float32(0.1)), ({}, {"x": 1.5})))

    theirs = own(gym.vector.AsyncVectorEnv([make] * 3, shared_memory=False, autoreset_mode=mode))
    with hurried(MIXED) as leads:
        assert_collects_as_a_loop(own(envring.AsyncVectorEnv([make] * 3, autoreset_mode=mode)), theirs)
    assert max(leads) > 0


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("env", ["Hopper-v5", "CartPole-v1", PUCK])
def test_native_envs_and_views(own, env, mode):
    keywords = {"autoreset_mode": mode, "max_episode_steps": 9}
    ours = own(envring.make_vec(env, 4, vector_kwargs={"copy": False}, **keywords))
    with hurried(MIXED) as leads:
        assert_collects_as_a_loop(ours, own(envring.make_vec(env, 4, **keywords)))
    assert leads


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_serial_class_steps_in_lockstep(mode):
    make = [functools.partial(Sampled, BOX, BOX)] * 3
    assert_collects_as_a_loop(
        *(cls(make, autoreset_mode=mode) for cls in (envring.SyncVectorEnv, gym.vector.SyncVectorEnv))
    )


@pytest.mark.parametrize(("name", "runs_ahead"), [("NormalizeReward", True), ("NormalizeObservation", False)])
def test_vector_wrappers_see_the_steps_in_order(own, name, runs_ahead):
    make, wrap = [lambda: Jittery(Sampled(BOX, BOX, (0.5, 2.0)))] * 3, getattr(gym.wrappers.vector, name)
    with hurried() as leads:
        assert_collects_as_a_loop(wrap(own(envring.AsyncVectorEnv(make))), wrap(gym.vector.SyncVectorEnv(make)))
    assert bool(leads) == runs_ahead


def test_a_named_pool(own, serve):
    serve()
    with hurried() as leads:
        assert_collects_as_a_loop(
            own(envring.make_vec("Acrobot-v1", 3, name="a")), gym.make_vec("Acrobot-v1", 3, "sync")
        )
    assert leads


def test_sb3s_classes_and_a_policy_in_pytorch(own):
    def make(cls):
        envs = own(envring.sb3.VecFrameStack(VecMonitor(cls([lambda: Jittery(Sampled(BOX, BOX))] * 3)), 2))
        envs.seed(0)
        return envs, envs.reset()

    def policy(observations, steps):
        observations *= 2
        return torch.as_tensor(observations[..., :3] * observations[..., 3:]), (torch.as_tensor(steps), steps)

    (ours, first), (theirs, observations) = make(envring.sb3.SubprocVecEnv), make(envring.sb3.DummyVecEnv)
    with hurried(MIXED) as leads:
        rollout = envring.collect(ours, policy, first, 30)
    for step in range(30):
        observations, _, dones, infos = theirs.step(policy(observations.copy(), np.zeros(3))[0].numpy())
        assert_same(rollout.observations[step + 1], observations)
        assert_same(rollout.terminated[step] | rollout.truncated[step], dones)
        for env in np.flatnonzero(dones):
            assert rollout.truncated[step, env] == infos[env]["TimeLimit.truncated"]
            assert_same(rollout.final_observations[step, env], infos[env]["terminal_observation"])
    assert max(leads) > 0 and (rollout.extras[0] == np.arange(30)[:, None]).all()


def test_rewards_that_are_arrays(own):
    class Several(Faulty):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.array([reward, -reward]), *rest

    envs = own(envring.AsyncVectorEnv([lambda: Several(length=1)] * 2))
    envs.reset()
    with hurried():
        rewards = envring.collect(envs, doing(0), envs.step([0, 0])[0], 4).rewards
    assert rewards[:, 0].tolist() == [[0, 0], [1, -1], [0, 0], [1, -1]]


def doing(action, step=3):
    return lambda _, steps: np.where((steps == step) & (np.arange(len(steps)) == 1), action, 0)


def faulty(own, **keywords):
    envs = own(envring.AsyncVectorEnv([lambda: Jittery(Faulty())] * 3, **keywords))
    return envs, envs.reset(seed=0)[0]


def assert_usable(envs):
    assert envs.get_attr("length") == (5, 5, 5)
    with hurried():
        assert envring.collect(envs, doing(0), envs.reset(seed=0)[0], 4).rewards.T.tolist() == [[1, 2, 3, 4]] * 3


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize(
    ("policy", "error", "text"),
    [
        (doing(RAISE), ZeroDivisionError, "told to raise"),
        (doing(DAWDLE), envring.StepTimeout, "env 1"),
        (lambda _, steps: np.zeros(3 - steps.any(), int), ValueError, "a row for each of 3 envs"),
        (lambda _, steps: np.zeros((3, 1) if steps.any() else 3, int), ValueError, "changed their shape"),
        (lambda _, steps: (steps * 0, {steps.any(): steps}), ValueError, "at some steps"),
        (lambda _, steps: (steps * 0, None if steps.any() else steps), ValueError, "at some steps"),
        (lambda _, steps: (steps * 0, {"a": steps[:1]}), ValueError, r"extras\['a'\] need a row"),
        (lambda _, steps: (steps * 0, torch.zeros(3).bfloat16()), ValueError, "NumPy array.*BFloat16"),
        (lambda _, steps: (steps * 0, steps, steps), TypeError, r"\(actions, extras\)"),
    ],
)
def test_an_error_leaves_the_pool_usable(own, mode, policy, error, text):
    envs, observations = faulty(own, autoreset_mode=mode, step_timeout=0.2)
    with hurried(), pytest.raises(error, match=text):
        envring.collect(envs, policy, observations, 20)
    assert_usable(envs)
    assert envs.step([0, 0, 0])[0][:, 0].tolist() == [5, 5, 5]  # it is not reset in that step


def test_ctrl_c_leaves_the_pool_usable(own):
    envs, observations = faulty(own)
    with hurried():
        assert is_interrupted(lambda: envring.collect(envs, doing(DAWDLE), observations, 10**4), 0.1)
    assert_usable(envs)


def test_a_dead_worker_is_named(own):
    envs, observations = faulty(own)
    with hurried(), pytest.raises(envring.WorkerDied, match="SIGSEGV"):
        envring.collect(envs, doing(SEGFAULT), observations, 20)


@pytest.mark.parametrize("action", [SEGFAULT, HANG])
def test_a_worker_that_is_replaced_loses_one_episode(own, action):
    envs, observations = faulty(own, on_failure="restart", step_timeout=0.5)
    with hurried(), pytest.warns(RuntimeWarning, match="restarted"):
        rollout = envring.collect(envs, doing(action), observations, 20)
    assert np.argwhere(rollout.truncated).tolist() == [[3, 1]] and rollout.terminated[:, 1].sum() == 2


def test_bad_calls(own):
    envs, observations = faulty(own)
    for arguments, text in (
        ((observations, 0), "steps"),
        ((observations[:2], 5), "3 envs"),
        ((envs.reset(), 5), "reset"),
        ((observations[:, :2], 5), "space has"),
    ):
        with pytest.raises(ValueError, match=text):
            envring.collect(envs, doing(0), *arguments)
    with hurried(), pytest.raises(envring.Error, match="in the middle of a rollout"):
        envring.collect(envs, lambda _, steps: steps * envs.get_attr("bonus")[0] // 1, observations, 5)
    envs.step_async([0, 0, 0])
    with pytest.raises(gym.error.AlreadyPendingCallError):
        envring.collect(envs, doing(0), observations, 5)
    envs.step_wait()


def test_another_threads_call_waits_for_the_rollout(own):
    envs, observations = faulty(own)
    seen = []
    thread = threading.Thread(target=lambda: seen.append(envs.get_attr("steps")))

    def policy(_, steps):
        thread.start() if steps.max() == 2 and not thread.ident else None
        return 0 * steps

    with hurried():
        envring.collect(envs, policy, observations, 4)
    thread.join()
    assert seen == [(4, 4, 4)]


def test_envs_that_wait_for_each_other_do_not_hang(own):
    barrier = multiprocessing.get_context("fork").Barrier(5)

    class Coupled(Faulty):
        def step(self, action):
            time.sleep(0.02 * (barrier.wait(10) == 0))
            return super().step(action)

    envs = own(envring.AsyncVectorEnv([Coupled] * 5, context="fork", autoreset_mode="SameStep"))
    with hurried([(99, 0.4)]):
        assert envring.collect(envs, doing(0), envs.reset()[0], 4).rewards.T.tolist() == [[1, 2, 3, 4]] * 5


def test_no_env_leads_by_more_than_the_memory_allows(own, monkeypatch):
    monkeypatch.setattr(ahead, "_MOST_BYTES", 1)
    envs, observations = faulty(own)
    with hurried() as leads:
        rollout = envring.collect(envs, doing(DAWDLE), observations, 18)
    assert max(leads) <= 2 and rollout.rewards.T.tolist() == [[1, 2, 3, 4, 5, 0] * 3] * 3


@pytest.mark.parametrize(
    ("own", "costs"),
    [
        (4e-4, {None: 4e-2, 0.4: 9e-3, 0.0: 7e-3}),
        (4e-4, {None: 3e-3, 0.4: 2.5e-3, 0.0: 4e-3}),
        (4e-4, {None: 3e-3, 0.4: 3.5e-3, 0.0: 5e-3}),
        (4e-4, {None: 5e-4, 0.4: 1e-3, 0.0: 2e-3}),
    ],
)
@pytest.mark.parametrize("busy", [0, 1e6])
def test_the_pace_finds_the_best_way(monkeypatch, own, costs, busy):
    """On a clock of its own."""
    pool = types.SimpleNamespace(stats=lambda: {"env_cpu_seconds": busy, "env_seconds": 1})
    clock, pace, steps = {"perf_counter": 0.0, "thread_time": 0.0}, Pace(), 0
    for name in clock:
        monkeypatch.setattr(f"envring._rollouts.pace.time.{name}", functools.partial(clock.get, name))
    while clock["perf_counter"] < 300:
        stretch = pace.plan(256 - steps % 256, pool)
        pace.start()
        clock["perf_counter"] += stretch.steps * costs[stretch.share]
        clock["thread_time"] += stretch.steps * own
        pace.stop(stretch)
        steps += stretch.steps
    assert steps * min(costs.values()) > 0.98 * clock["perf_counter"]

"""send() and recv(), and views of the segment."""

import gc
import resource

import envring
import gymnasium as gym
import numpy as np
import pytest
import torch
from compare import assert_same, random_actions
from helpers import wait_until
from toy_envs import DAWDLE, HANG, Faulty

BACKENDS = pytest.mark.parametrize("backend", ["native", "python"])


@BACKENDS
def test_each_envs_trajectory_is_that_of_lockstep(own, backend):
    n, steps = 5, 60
    theirs = own(gym.make_vec("Hopper-v5", n, "sync"))
    rng = np.random.default_rng(0)
    actions = np.stack([random_actions(theirs.action_space, rng) for _ in range(steps)])
    theirs.reset(seed=0)
    expected = [theirs.step(batch) for batch in actions]

    envs = own(envring.make_vec("Hopper-v5", n, backend=backend, workers=3))
    envs.reset(seed=0)
    envs.send(actions[0])
    done = np.zeros(n, int)
    while (done < steps).any():
        *results, info, ids = envs.recv()
        for row, env in enumerate(ids):
            *wanted, wanted_info = expected[done[env]]
            assert_same([array[row] for array in results], [array[env] for array in wanted])
            assert info["x_position"][row] == wanted_info["x_position"][env]
        done[ids] += 1
        ids = rng.permutation(ids[done[ids] < steps])
        envs.send(actions[done[ids], ids], ids)


def test_a_stuck_env_holds_nobody_up(own, tmp_path):
    envs = own(envring.make_vec(Faulty, 3))
    envs.reset()
    envs.send([0, HANG, 0])
    wait_until((tmp_path / "hanging").exists)
    for _ in range(20):
        ids = envs.recv(2)[-1]
        assert list(ids) == [0, 2]
        envs.send([0, 0], ids)
    envs.close(timeout=0)


def test_misuse_is_refused_and_a_reset_drops_what_is_pending(own):
    envs = own(envring.make_vec(Faulty, 3))
    envs.reset()
    with pytest.raises(gym.error.NoAsyncCallError):
        envs.recv()
    envs.send([DAWDLE], [1])
    for actions, ids, cause in [
        ([0], [1], "pending"),
        ([0, 0], [0, 0], "twice"),
        ([0], [3], "from 0 to 2"),
        ([0], [0, 2], "2 envs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            envs.send(actions, ids)
    with pytest.raises(ValueError, match="only 1 envs"):
        envs.recv(2)
    with pytest.raises(gym.error.AlreadyPendingCallError):
        envs.step([0, 0, 0])
    envs.reset()
    assert list(envs.step([0, 0, 0])[1]) == [1, 1, 1]


@BACKENDS
def test_a_view_is_shared_with_torch_and_outlives_the_pool(backend):
    envs = envring.make_vec("CartPole-v1", 2, vector_kwargs={"copy": False}, backend=backend)
    view, _ = envs.reset(seed=0)
    tensors = torch.from_numpy(view), torch.from_dlpack(view)
    last = envs.step([0, 1])[0].copy()
    envs.close()
    del envs
    gc.collect()
    for shared in (view, *(tensor.numpy() for tensor in tensors)):
        assert_same(shared, last)


def test_max_concurrency_bounds_the_envs_that_step_at_once(own, tmp_path):
    class Alone(Faulty):
        def misbehave(self, action):
            (tmp_path / "taken").mkdir()  # raises if another env is in its step
            super().misbehave(action)
            (tmp_path / "taken").rmdir()

    envs = own(envring.AsyncVectorEnv([lambda: Alone(delay=0.005)] * 4, max_concurrency=1))
    envs.reset()
    for step in range(1, 5):
        assert list(envs.step([0] * 4)[1]) == [step] * 4


def test_64_workers_cost_the_trainer_one_wait_a_step(own):
    envs = own(envring.make_vec(Faulty, 64, per_env_kwargs=[{"delay": 0.0002 * (1 + env)} for env in range(64)]))
    envs.reset()
    assert len(envs.stats()["workers"]) == 64
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    for _ in range(20):
        envs.step(np.zeros(64, int))
    # A wait also ends every 50 ms, to look at signals. One for each worker would make 1,280.
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before < 160

"""What every implementation of envring._pool.protocol.Pool must do. It takes a new pool of four CartPoles."""

import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from envring import Error
from envring._client import Layout
from envring._envs import calls
from envring._face.batching import Batcher
from envring._shared import pickling

MAKE = {"id": "CartPole-v1", "num_envs": 4, "autoreset_mode": "SameStep"}
LAYOUT = Layout(pickling.loads, Batcher(gym.spaces.Discrete(2)), None)


def check(pool, kill_a_worker):
    theirs = [gym.make("CartPole-v1") for _ in range(4)]
    assert (pool.num_envs, pool.action_space) == (4, theirs[0].action_space)
    assert pool.observation_space == theirs[0].observation_space
    for part in (resets, steps, first_ready, started_resets, refusals, requests, steps):
        part(pool, theirs)
    the_end(pool, kill_a_worker)


def expect_step(results, theirs, envs, action):
    assert (results.reward_dtype, results.outcomes) == (np.float64, {})
    for row, env in enumerate(envs):
        observation, *outcome, info = theirs[env].step(action)
        assert [results.rewards[row], results.terminated[row], results.truncated[row]] == outcome
        assert LAYOUT.infos_by_env(results)[row] == info
        assert (row in results.resets) == (outcome[1] or outcome[2])
        if row in results.resets:
            assert_same(results.resets[row][0], observation)
            observation, _ = theirs[env].reset()
        assert_same(results.leaves[0][row], observation)


def resets(pool, theirs):
    seen = np.zeros((4, 4), np.float32)
    for envs in ([0, 1, 2, 3], [3], [0, 2]):
        pool.send_resets(envs, [calls.Reset(len(envs) + env) for env in envs])
        seen[envs] = [theirs[env].reset(seed=len(envs) + env)[0] for env in envs]
        results = pool.receive_all(None)
        assert results.envs is None
        assert_same(results.leaves, (seen,))


def steps(pool, theirs):
    endings = 0
    for actions in [np.ones(4, int), [1] * 4, np.ones(4, np.int8)] * 4:
        pool.send_actions(actions, None, iter)
        assert pool.stats()["num_envs"] == 4
        results = pool.receive_all(30)
        expect_step(results, theirs, range(4), 1)
        endings += len(results.resets)
    assert endings >= 4
    if results := pool.try_step(np.ones(4, int), False, False):
        expect_step(results, theirs, range(4), 1)

    for _ in range(2):  # the second drops the results of the first, and drain() those of the second
        pool.send_actions([0] * 4, None, iter)
        for env in theirs:
            if env.step(0)[2]:
                env.reset()
    assert pool.try_step(np.ones(4, int), False, False) is None
    pool.drain()
    with pytest.raises(Error, match="no results"):
        pool.receive_all(None)


def first_ready(pool, theirs):
    pool.send_actions([0, 0], [3, 0], iter)
    assert pool.pending() == 2
    with pytest.raises(ValueError, match="pending"):
        pool.send_actions([0], [3], iter)
    with pytest.raises(ValueError, match="only 2 envs"):
        pool.receive(3)
    results = pool.receive(2)
    assert (sorted(results.envs), pool.pending()) == ([0, 3], 0)
    expect_step(results, theirs, results.envs, 0)


def started_resets(pool, theirs):
    pool.start_resets([3, 2, 0], [calls.Reset(7), calls.Reset(8, {"low": "none"}), calls.Reset(9)])
    assert pool.call([calls.HasAttr("spec")], [1]) == [True] and pool.stepping() == [0, 2, 3]
    with pytest.raises(ValueError, match="env 3 has a step pending"):
        pool.call([calls.GetAttr("np_random")], [3])
    with pytest.raises(ValueError, match=r"low|none"):
        pool.receive(3)
    results = pool.receive(2)
    assert not (results.rewards.any() or results.terminated.any() or pool.pending())
    assert_same(results.leaves[0], np.array([theirs[env].reset(seed={3: 7, 0: 9}[env])[0] for env in results.envs]))
    pool.start_resets([2], [calls.Reset(1)])
    assert_same(pool.receive(1).leaves[0][0], theirs[2].reset(seed=1)[0])


def refusals(pool, _):
    for actions in ([0] * 3, np.zeros(5, int), np.zeros((2, 4), int), None):
        with pytest.raises(ValueError, match=r"action"):
            pool.send_actions(actions, None, iter)
    with pytest.raises(AttributeError):
        pool.call_all(calls.GetAttr("missing"))
    with pytest.raises(ValueError):
        pool.call_all(calls.Invoke("close", (), {}))


def requests(pool, theirs):
    assert pool.call([calls.HasAttr(name) for name in ("spec", "missing", "spec")], [3, 0, 3]) == [True, False, True]
    assert pool.start_call(calls.Invoke("action_space", (), {}))(30) == [theirs[0].action_space] * 4
    streams = pool.call([calls.GetAttr("np_random")] * 2, [2, 1])
    assert [stream.bit_generator.state for stream in streams] == [
        theirs[env].np_random.bit_generator.state for env in (2, 1)
    ]
    with pytest.raises(ValueError, match="finite"):
        pool.set_parameters([0, 3], [{"gravity": np.ones(1)}, {"gravity": np.full(1, np.nan)}])
    assert [own["gravity"] for own in pool.get_parameters([3, 0])] == [9.8, 9.8]


def the_end(pool, kill_a_worker):
    uses = [
        lambda: (pool.send_actions([0] * 4, None, iter), pool.receive_all(None)),
        pool.check,
        pool.drain,
        pool.save,
        lambda: pool.load({"id": "", "envs": []}),
        lambda: pool.send_resets([0], [calls.Reset(0)]),
        lambda: pool.start_resets([0], [calls.Reset(0)]),
        lambda: pool.send_actions([0], [0], iter),
        lambda: pool.receive(1),
        lambda: pool.receive_all(None),
        lambda: pool.call([calls.GetAttr("np_random_seed")], [0]),
        lambda: pool.start_call(calls.GetAttr("spec"))(None),
        lambda: pool.get_parameters([0]),
        lambda: pool.set_parameters([0], [{}]),
    ]

    def errors_of(uses):
        errors = set()
        for use in uses:
            with pytest.raises(Error) as raised:
                use()
            errors.add((raised.typename, str(raised.value)))
        return errors

    kill_a_worker()
    ((kind, text),) = errors_of(uses)
    assert kind == "WorkerDied" and "SIGKILL" in text
    assert not all(worker["alive"] for worker in pool.stats()["workers"])
    for _ in range(2):
        pool.close()
    assert errors_of([*uses, pool.stats]) == {("Error", "the pool is closed")}
    assert pool.processes() == []

"""send_reset, call_each and rebuild, while other envs are stepping."""

import functools
import weakref

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_continues, assert_same, play_gymnasium
from episodes import Errand
from helpers import PUCK, kill_worker, worker_pids
from video import Painted

STILL = np.zeros((1, 2), np.float32)


def test_they_leave_other_envs_stepping(own, tmp_path):
    class Gated(Errand):
        def step(self, action):
            while not (tmp_path / "open").exists():
                pass
            return super().step(action)

    envs = own(envring.AsyncVectorEnv([Gated, Errand, Errand]))
    pids = worker_pids(envs)
    envs.reset(seed=0)
    envs.send(STILL, [0])
    envs.rebuild([functools.partial(Errand, 4)], [2])
    envs.send_reset([1], [7], {"length": 9})
    assert envs.call_each("describe", [(1, 2)], 2, keywords=[{"a": 3}]) == ((4, (1, 2), {"a": 3}),)
    for use in (
        envs.call_each,
        lambda _, env_ids: envs.rebuild(Errand, env_ids),
        lambda _, env_ids: envs.send_reset(env_ids),
    ):
        with pytest.raises(ValueError, match="env 1 has a step pending"):
            use("describe", env_ids=[1])
    observations, *rest, infos, env_ids = envs.recv()
    assert_same(
        (observations[0], infos["task"], env_ids),
        (Errand().reset(seed=7, options={"length": 9})[0], np.array([0]), np.array([1])),
        exact_types=False,
    )
    assert_same(rest, [np.zeros(1), np.zeros(1, bool), np.zeros(1, bool)])
    assert envs.call_each("describe", [{"goal": 1}, [2]], [2, 1]) == ((4, ({"goal": 1},), {}), (0, ([2],), {}))
    (tmp_path / "open").touch()
    assert envs.recv()[-1].tolist() == [0] and worker_pids(envs) == pids


def test_sb3s_class_calls_and_rebuilds_too(own):
    envs = own(envring.sb3.SubprocVecEnv([Errand] * 2, "fork"))
    envs.reset()
    envs.rebuild(functools.partial(Errand, 4), [1])
    assert envs.call_each("describe", [5, 6]) == ((0, (5,), {}), (4, (6,), {}))
    with pytest.raises(gym.error.ResetNeeded, match="env 1"):
        envs.step(STILL.repeat(2, 0))


def test_one_env_draws_while_another_steps(own):
    envs = own(envring.AsyncVectorEnv([functools.partial(Painted, index) for index in range(2)]))
    envs.reset()
    envs.send([0], [0])
    assert_same(envs.call_each("render", env_ids=[1]), (Painted(1).render(),))
    assert envs.recv()[-1].tolist() == [0]


@pytest.mark.parametrize("env", ["Hopper-v5", PUCK, Errand])
def test_a_sent_reset_equals_a_masked_one(own, env):
    ours, theirs = (own(envring.make_vec(env, 3)) for _ in range(2))
    ours.send_reset(None, 5)
    assert_same(ours.recv(3)[0], theirs.reset(seed=5)[0])
    assert_same(ours.step(actions := ours.action_space.sample()), theirs.step(actions))
    ours.send_reset([2, 0], np.array([8, 9]))
    mask = np.array([True, False, True])
    assert_same(ours.recv(2)[:2], (theirs.reset(seed=[9, None, 8], options={"reset_mask": mask})[0][mask], np.zeros(2)))
    assert_same(ours.step(actions), theirs.step(actions))


def test_an_envs_error_loses_no_other_result(own):
    envs = own(envring.make_vec(Errand, 3))
    envs.send_reset(None, 0, [None, {"mishap": ("raise", 0, None)}, None])
    with pytest.raises(ZeroDivisionError):
        envs.recv(3)
    assert envs.recv(2)[-1].tolist() == [0, 2]


@pytest.mark.parametrize("wrappers", [[], [gym.wrappers.ClipAction]])
def test_a_rebuilt_native_env_equals_gymnasiums(own, wrappers):
    def make(g):
        return functools.reduce(
            lambda env, wrap: wrap(env), wrappers, gym.make("Pendulum-v1", g=g, max_episode_steps=int(g))
        )

    ours = own(envring.make_vec("Pendulum-v1", 4, wrappers=wrappers, max_episode_steps=10))
    ours.reset(seed=0)
    ours.rebuild([lambda: make(3.0), lambda: make(20.0)], [3, 1])
    assert play_gymnasium(
        ours, gym.vector.SyncVectorEnv([functools.partial(make, g) for g in (10.0, 20.0, 10.0, 3.0)]), 60
    )
    assert "native" in (ours.explain() and ours.backend)


def test_the_old_env_is_freed_before_the_new_one_is_made(own):
    alive = weakref.WeakSet()

    class Only(Errand):
        def __init__(self, task=0):
            assert not alive
            super().__init__(task)
            alive.add(self)
            self.itself = self

    envs = own(envring.sb3.SubprocVecEnv([Only], "fork", max_worker_memory=1 << 40))
    episodes = envring.evaluate(envs, lambda *_: STILL, range(3), env_fns=Only, progress=False)
    assert [one.error for one in episodes] == [None] * 3


def test_a_new_worker_gets_the_rebuilt_env_and_only_later_changes(own):
    envs = own(envring.make_vec(Errand, 2, on_failure="restart"))
    envs.set_attr("steps_taken", 50)
    envs.rebuild(functools.partial(Errand, 4), 1)
    envs.set_attr("diary", "")
    observations = envs.reset(seed=0)[0]
    for restores in (False, True):
        if restores:
            assert_continues(envs, envs, observations := envs.reset(seed=0)[0], 0, allow_pickle=True)
        kill_worker(envs, 1)
        with pytest.warns(RuntimeWarning, match="restarted"):
            assert [envs.get_attr(name) for name in ("task", "steps_taken", "diary")] == [(0, 4), (50, 0), ("", "")]
    assert observations[:, 0].tolist() == [0, 4]


def test_a_named_pool_keeps_a_rebuild_but_not_an_episodes_env(own, serve):
    serve()
    envs = envring.make_vec(Errand, 2, name="tasks")
    envs.rebuild(functools.partial(Errand, 4), [1])
    envring.evaluate(
        envs, lambda _, rows: STILL.repeat(len(rows), 0), [0, 1], env_fns=lambda: Errand(9), progress=False
    )
    envs.close()
    with pytest.raises(ValueError, match="rebuilt"):
        envring.make_vec(Errand, 2, name="tasks")
    assert own(envring.attach("tasks")).reset()[0][:, 0].tolist() == [0, 4]


class Wider(Errand):
    action_space = gym.spaces.Box(-2, 2, (2,))


@pytest.mark.parametrize(
    ("env_fn", "kind", "text"),
    [
        (Wider, ValueError, "env 1: its action space"),
        (lambda: 1 / 0, ZeroDivisionError, "zero"),
        (int, TypeError, "Env"),
    ],
)
def test_after_a_rebuild_that_fails_the_env_is_made_as_before(own, env_fn, kind, text):
    envs = own(envring.make_vec(Errand, 2))
    envs.rebuild(functools.partial(Errand, 4))
    envs.reset()
    with pytest.raises(kind, match=text):
        envs.rebuild([env_fn], [1])
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(STILL.repeat(2, 0))
    assert envs.reset()[0][:, 0].tolist() == [4, 4]


def test_code_of_the_users_is_not_put_into_a_shared_process(own):
    class Mine(gym.Wrapper):
        pass

    def make():
        return Mine(gym.make("CartPole-v1"))

    with pytest.raises(ValueError, match='backend="python" and workers=3'):
        own(envring.make_vec("CartPole-v1", 3)).rebuild(make)
    envs = own(envring.make_vec("CartPole-v1", 3, backend="python", workers=3))
    envs.rebuild(make)
    assert "Mine" in envs.explain()


def test_bad_arguments(own):
    envs = own(envring.make_vec(Errand, 2))
    for use in (
        lambda: envs.send_reset([0], [1, 2]),
        lambda: envs.send_reset(None, None, [{}]),
        lambda: envs.send_reset([1, 1]),
        lambda: envs.call_each("describe", [()]),
        lambda: envs.call_each("reset"),
        lambda: envs.rebuild([Errand]),
        lambda: own(envring.make_vec(PUCK, 1)).rebuild(Errand),
    ):
        with pytest.raises(ValueError):
            use()
    assert not envs._pool.pending()

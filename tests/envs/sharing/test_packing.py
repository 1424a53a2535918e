"""Envs share a process by default only if every layer is a library's own, so the numbers are a process each's."""

import functools
import os
import sys
from unittest import mock

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import play_gymnasium, play_sb3
from envring._envs.sharing import packing, unchanged
from envring.sb3 import SubprocVecEnv
from gymnasium import wrappers
from gymnasium.envs.classic_control import PendulumEnv, pendulum
from helpers import wait_until
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

SCALE, WEIGHTS = 2.0, np.ones(3)
MODULE = sys.modules[__name__]


def swing():
    return gym.make("Pendulum-v1", max_episode_steps=7)


def rewarded(function):
    return lambda: wrappers.TransformReward(swing(), function)


def having(name, value):
    def make():
        env = wrappers.NormalizeObservation(swing())
        setattr(env, name, value())
        return env

    return make


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class OwnStatistics(gym.wrappers.utils.RunningMeanStd):
    pass


@pytest.fixture
def allows(monkeypatch):
    """allows(*env_fns) says whether a worker would let their envs share it."""
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def allows(*env_fns):
        unchanged.is_unchanged_class.cache_clear()
        watcher = packing.Packing()
        for make in env_fns:
            watcher.look_at(watcher.run(make))
        return watcher.allows_sharing()

    yield allows
    unchanged.is_unchanged_class.cache_clear()


@pytest.mark.parametrize(
    "make",
    [
        swing,
        lambda: Monitor(wrappers.ClipAction(wrappers.RescaleAction(swing(), 0, 1))),
        lambda: wrappers.FrameStackObservation(wrappers.DtypeObservation(swing(), np.float64), 2),
        lambda: wrappers.ResizeObservation(gym.make("CarRacing-v3"), (8, 8)),
        lambda: wrappers.FlattenObservation(gym.make("Taxi-v4" if "Taxi-v4" in gym.registry else "Taxi-v3")),
        rewarded(lambda reward: np.clip(SCALE * reward, -1, 1)),
        rewarded(np.tanh),
        rewarded(float),
    ],
)
def test_these_may_share(allows, make):
    assert allows(make, make)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Doubled(swing()),
        lambda: type("Own", (PendulumEnv,), {})(),
        lambda: wrappers.RenderCollection(gym.make("Pendulum-v1", render_mode="rgb_array")),
        rewarded(lambda reward: max(reward, 0)),
        rewarded(lambda reward: reward + np.random.normal()),
        rewarded(np.random.normal),
        rewarded(functools.partial(np.random.normal, scale=0.1)),
        rewarded(np.frompyfunc(abs, 1, 1)),
        rewarded(functools.wraps(wrappers.ClipReward.__init__)(lambda reward: round(reward))),
        having("obs_rms", lambda: OwnStatistics(shape=(3,))),
        having("hooks", lambda: {"after": [print]}),
    ],
)
def test_these_may_not(allows, make):
    assert not allows(make)


@pytest.mark.parametrize(
    ("holder", "name", "patch"),
    [
        (PendulumEnv, "_get_obs", functools.wraps(PendulumEnv._get_obs)(lambda self: np.random.random(3))),
        (PendulumEnv, "render", mock.Mock()),
        (gym.Wrapper, "close", lambda self: None),
        (pendulum, "angle_normalize", lambda angle: angle),
    ],
)
def test_nor_may_a_patched_class(allows, monkeypatch, holder, name, patch):
    monkeypatch.setattr(holder, name, patch)
    assert not allows(swing)


def only_the_first_sets_a_constant(rank):
    if rank == 0:
        pendulum.DEFAULT_Y = 5.0
    return swing()


def sets_a_wrappers_class(rank):
    wrappers.TimeLimit.note = rank
    return swing()


def every_other_sets_a_formulas_global(rank):
    if rank % 2 == 0:
        MODULE.SCALE = 3.0
    return rewarded(lambda reward: SCALE * reward)()


def writes_into_a_formulas_array(rank):
    WEIGHTS[:] = rank + 1
    return wrappers.TransformObservation(env := swing(), lambda seen: seen * WEIGHTS, env.observation_space)


def shares_statistics(rank, shared=gym.wrappers.utils.RunningMeanStd(shape=(3,))):  # noqa: B008
    return having("obs_rms", lambda: shared)()


@pytest.mark.filterwarnings("ignore:envring has run some env functions")
@pytest.mark.parametrize(
    "make",
    [
        only_the_first_sets_a_constant,
        sets_a_wrappers_class,
        every_other_sets_a_formulas_global,
        writes_into_a_formulas_array,
        shares_statistics,
    ],
)
def test_what_one_env_function_leaves_behind_reaches_no_other_env(own, make):
    env_fns = [functools.partial(make, rank) for rank in range(2 * envring._core.usable_cores())]
    ours = own(SubprocVecEnv(env_fns, "fork"))
    assert len(ours.stats()["workers"]) == len(env_fns)
    assert play_sb3(ours, own(vec_env.SubprocVecEnv(env_fns, "fork")), 9)


def with_gravity(draw, wrap):
    return lambda: wrap(gym.make("Pendulum-v1", g=5.0 + draw()))


def counting():
    count = 0

    def draw():
        nonlocal count
        count += 1
        return count

    return draw


class Tally:
    count = 0

    @classmethod
    def draw(cls):
        cls.count += 1
        return cls.count


def from_a_variable():
    os.environ["ENVS_MADE"] = os.environ.get("ENVS_MADE", "") + "x"
    return len(os.environ["ENVS_MADE"])


@pytest.mark.filterwarnings("ignore:envring has run some env functions")
@pytest.mark.parametrize("wrap", [lambda env: env, wrappers.ClipAction])
@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.random(),
        np.random.default_rng(0).random,
        counting(),
        iter(range(99)).__next__,
        (number for number in range(99)).__next__,
        Tally.draw,
        from_a_variable,
    ],
)
def test_each_env_function_finds_the_state_that_a_process_of_its_own_has(own, draw, wrap):
    np.random.seed(0)
    env_fns = [with_gravity(draw, wrap)] * (2 * envring._core.usable_cores())
    gravity = own(SubprocVecEnv(env_fns, "fork")).get_attr("g")
    assert gravity == own(vec_env.SubprocVecEnv(env_fns, "fork")).get_attr("g")


@pytest.mark.parametrize("env_id", ["CartPole-v1", "LunarLander-v3"])
def test_logs_that_are_named_by_process_stay_apart(own, tmp_path, env_id):
    count = 2 * envring._core.usable_cores()
    own(SubprocVecEnv([lambda: Monitor(gym.make(env_id), f"{tmp_path}/{os.getpid()}")] * count, "fork"))
    assert len(list(tmp_path.iterdir())) == count


def test_packed_envs_refuse_a_later_function_of_the_users(own):
    count = 2 * envring._core.usable_cores()
    env_fns = [rewarded(lambda reward: 2 * reward)] * count
    packed, apart = own(envring.AsyncVectorEnv(env_fns)), own(envring.AsyncVectorEnv(env_fns, workers=count))
    with pytest.raises(ValueError, match=f"workers={count}"):
        packed.set_attr("func", lambda reward: np.random.random())
    with pytest.raises(ValueError, match=f"workers={count}"):
        packed.call("set_wrapper_attr", "func", value=lambda reward: np.random.random())
    apart.set_attr("func", lambda reward: max(reward, 0) + 3 * reward)
    packed.set_attr("func", lambda reward: 3 * reward)
    assert play_gymnasium(apart, packed, 9)


@pytest.mark.parametrize("env_id", ["Hopper-v5", "LunarLander-v3", "ale_py:ALE/Pong-v5"])
def test_a_worker_goes_on_sharing_after_it_has_made_an_env_native(own, env_id):
    cores = envring._core.usable_cores()
    envs = own(envring.make_vec(env_id, 2 * cores + 1, wrappers=[wrappers.NormalizeReward], on_failure="restart"))
    assert len(envs.stats()["workers"]) == cores


def test_a_users_wrapper_gets_a_process_for_each_env_and_explain_suggests_workers(own):
    cores = envring._core.usable_cores()
    env_fns = [lambda: Doubled(swing())] * (cores + 1)
    apart, packed = own(envring.AsyncVectorEnv(env_fns)), own(envring.AsyncVectorEnv(env_fns, workers=cores))
    assert [len(envs.stats()["workers"]) for envs in (apart, packed)] == [cores + 1, cores]
    assert "after some steps" in apart.explain()
    assert play_gymnasium(apart, packed, 9)
    wait_until(lambda: play_gymnasium(apart, packed, 200) and f"workers={cores}" in apart.explain())
    assert "workers=" not in packed.explain()

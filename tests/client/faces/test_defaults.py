"""The factories make what the originals make, unless a keyword needs workers."""

import copy

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, play_sb3
from envring.sb3 import DummyVecEnv, StatsCallback, SubprocVecEnv, make_atari_env, make_vec_env
from gymnasium.envs.registration import EnvSpec
from helpers import PROBE_ENV
from stable_baselines3 import PPO
from stable_baselines3.common import env_util
from toy_envs import Faulty


class Tuned(Faulty):
    """Reads a dict that the trainer changes, and NumPy's global stream."""

    def __init__(self, settings):
        super().__init__()
        self.settings = settings

    def step(self, action):
        observation, _, *rest = super().step(0)
        return observation, self.settings["level"] / 3 + np.random.normal(), *rest


@pytest.mark.parametrize(
    ("keywords", "cls"),
    [
        ({}, DummyVecEnv),
        ({"backend": "python", "per_env_kwargs": [{}, {}]}, DummyVecEnv),
        ({"workers": None, "step_timeout": None, "on_failure": "raise", "name": None}, DummyVecEnv),
        ({"workers": 1}, SubprocVecEnv),
        ({"step_timeout": 9}, SubprocVecEnv),
        ({"on_failure": "restart"}, SubprocVecEnv),
        ({"max_worker_memory": 2**34}, SubprocVecEnv),
        ({"vec_env_kwargs": {"workers": 1}}, SubprocVecEnv),
        ({"vec_env_kwargs": {"start_method": "fork"}}, SubprocVecEnv),
    ],
)
def test_the_class_is_sb3s_default_unless_a_keyword_needs_workers(own, keywords, cls):
    assert type(own(make_vec_env(Faulty, 2, **keywords))) is cls


def test_a_plug_in_which_sb3_cannot_make_stays_in_a_native_worker(own):
    assert type(own(make_vec_env(PROBE_ENV, 2))) is SubprocVecEnv


def test_a_keyword_for_workers_is_not_dropped_for_a_serial_class():
    with pytest.raises(TypeError, match="step_timeout"):
        make_vec_env(Faulty, 2, vec_env_cls=DummyVecEnv, step_timeout=1)


def test_envs_share_the_trainers_objects_and_streams(own):
    def run(make):
        np.random.seed(0)
        envs = own(make(Tuned, 2, seed=0, env_kwargs={"settings": (settings := {"level": 1})}))
        envs.reset()
        settings["level"] = 5
        return envs.step([0, 0]), copy.deepcopy(envs).step([0, 0]), envs.envs[1].unwrapped.steps

    assert_same(run(make_vec_env), run(env_util.make_vec_env))


def test_make_atari_env_has_sb3s_default_too(own):
    ours, theirs = (own(make("ale_py:PongNoFrameskip-v4", 2)) for make in (make_atari_env, env_util.make_atari_env))
    play_sb3(ours, theirs, 5)


def test_what_only_workers_have_says_how_to_get_it(own):
    envs = own(make_vec_env("CartPole-v1"))
    with pytest.raises(AttributeError, match="vec_env_cls=SubprocVecEnv"):
        _ = envs.processes


def test_the_serial_classes_have_a_pools_stats(own):
    pool, actions = own(envring.make_vec("CartPole-v1", 2)), np.zeros(2, int)
    for envs in (own(make_vec_env("CartPole-v1", 2)), own(envring.make_vec("CartPole-v1", 2, "sync")), pool):
        envs.reset()
        for _ in range(3):
            envs.step(actions)
        stats = envs.stats()
        assert (stats["env"], stats["steps"], stats["backend"]) == ("CartPole-v1", 6, "native")
        assert stats.keys() <= pool.stats().keys()


def test_the_callback_logs_the_default_classs_times(own):
    model = PPO("MlpPolicy", own(make_vec_env(Faulty, 2, wrapper_class=Harmless)), n_steps=8, batch_size=16)
    model.learn(16, StatsCallback(), log_interval=None)
    logged = model.logger.name_to_value
    assert logged["envring/env_share"] + logged["envring/learner_share"] == pytest.approx(1)
    assert logged["envring/steps_per_second"] > 0
    assert 0 < logged["envring/latency_p50_ms"] <= logged["envring/latency_max_ms"]


class Harmless(gym.ActionWrapper):
    def action(self, action):
        return 0


def test_make_vecs_sync_mode_keeps_the_envs_in_the_trainer(own, monkeypatch):
    monkeypatch.setitem(gym.registry, "Tuned-v0", EnvSpec("Tuned-v0", Tuned))

    def run(make):
        np.random.seed(0)
        envs = own(make("Tuned-v0", 2, "sync", settings=(settings := {"level": 1})))
        envs.reset(seed=0)
        settings["level"] = 5
        return envs.step(np.zeros(2, int)), envs.spec.kwargs, len(envs.envs)

    assert_same(run(envring.make_vec), run(gym.make_vec))
    assert type(own(envring.make_vec("CartPole-v1", 2, "sync", workers=1))) is envring.AsyncVectorEnv


def test_a_vector_entry_point_makes_its_own_vector_env(own, monkeypatch):
    def make_all(num_envs, name, autoreset_mode):
        env_fns = [lambda: gym.make(name, max_episode_steps=4)] * num_envs
        return gym.vector.SyncVectorEnv(env_fns, autoreset_mode=autoreset_mode)

    monkeypatch.setitem(gym.registry, "Many-v0", EnvSpec("Many-v0", vector_entry_point=make_all))
    keywords = {"name": "Pendulum-v1", "autoreset_mode": "SameStep"}
    assert play_gymnasium(*(own(make("Many-v0", 3, **keywords)) for make in (envring.make_vec, gym.make_vec)), 9)
    play_gymnasium(*(own(make("CartPole-v1", 3, "vector_entry_point")) for make in (envring.make_vec, gym.make_vec)), 9)
    with pytest.raises(ValueError, match=r"`step_timeout` cannot apply.*envring run"):
        envring.make_vec("Many-v0", step_timeout=5)

"""Native LunarLander and BipedalWalker against Gymnasium's."""

import contextlib
import functools
import gc
import sys

import envring
import gymnasium as gym
import numpy as np
import psutil
import pytest
from compare import assert_same, play_gymnasium
from gymnasium.envs.box2d import bipedal_walker, lunar_lander
from helpers import run_script

CASES = [
    ("LunarLander-v3", {}),
    ("LunarLander-v3", {"render_mode": "rgb_array", "gravity": -4.0}),
    ("LunarLander-v3", {"enable_wind": True, "wind_power": 7, "turbulence_power": 0.4}),
    ("LunarLanderContinuous-v3", {"enable_wind": True, "render_mode": "rgb_array"}),
    ("BipedalWalker-v3", {"render_mode": "rgb_array"}),
    ("BipedalWalkerHardcore-v3", {}),
]


def pair_of(own, make, cls=envring.AsyncVectorEnv, n=3):
    return own(cls([make] * n)), own(gym.vector.SyncVectorEnv([make] * n))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("env_id", "kwargs"), CASES)
def test_results_and_frames_are_equal(own, env_id, kwargs, dtype):
    ours, theirs = pair_of(own, functools.partial(gym.make, env_id, max_episode_steps=170, **kwargs))
    assert ours.backend == "native"
    assert play_gymnasium(ours, theirs, 400, dtype=dtype) > 2
    for _ in range(4 if "render_mode" in kwargs else 0):
        actions = theirs.action_space.sample()
        assert_same(ours.step(actions), theirs.step(actions))
        assert_same(ours.render(), theirs.render())
    assert_same(ours.get_attr("prev_shaping"), theirs.get_attr("prev_shaping"))


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "LunarLanderContinuous-v3", "BipedalWalker-v3"])
def test_an_episode_that_succeeds_is_equal_in_types_too(own, env_id):
    """Random actions never land, and never reach the end of the track."""
    ours, theirs = (
        envs.envs[0] for envs in pair_of(own, functools.partial(gym.make, env_id), envring.SyncVectorEnv, 1)
    )
    walk = bipedal_walker.BipedalWalkerHeuristics().step_heuristic
    pilot = walk if "Walker" in env_id else functools.partial(lunar_lander.heuristic, theirs)
    returns = []
    for seed in range(4):
        expected = (*theirs.reset(seed=seed)[:1], 0, False, False)
        assert_same(ours.reset(seed=seed)[0], expected[0])
        returns.append(0)
        while not (expected[2] or expected[3]):
            action = pilot(expected[0])
            expected = theirs.step(action)
            assert_same(ours.step(action), expected)
            returns[-1] += expected[1]
    assert max(returns) > 250


class Storm(gym.Wrapper):
    """Reaches into the world and the attributes, as curricula do."""

    def step(self, action):
        core, gust = self.unwrapped, self.np_random.random()
        core.world.gravity = (gust - 0.5, -9)
        (vars(core).get("lander") or core.hull).ApplyTorque(gust, True)
        if "wind_power" in vars(core):
            core.wind_power = np.int64(3) if gust > 0.9 else 20 * gust
        return self.env.step(action)


@pytest.mark.parametrize(("env_id", "kwargs"), CASES[2::3])
def test_a_users_wrapper_may_change_the_world(own, env_id, kwargs):
    ours, theirs = pair_of(own, lambda: Storm(gym.make(env_id, **kwargs)), envring.SyncVectorEnv)
    play_gymnasium(ours, theirs, 200)
    assert ours.explain().count("Python:") == 1


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "BipedalWalker-v3"])
def test_envs_that_share_a_process_all_step_in_cpp(own, env_id):
    envs, called = own(envring.SyncVectorEnv([functools.partial(gym.make, env_id)] * 3)), set()
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    sys.setprofile(lambda frame, *_: called.add((frame.f_globals["__name__"], frame.f_code.co_name)))
    try:
        envs.step(envs.action_space.sample())
    finally:
        sys.setprofile(None)
    assert called and (type(envs.envs[0].unwrapped).__module__, "step") not in called


def test_a_changed_constant_takes_effect(own, monkeypatch):
    ours, theirs = pair_of(own, functools.partial(gym.make, "LunarLander-v3"), envring.SyncVectorEnv)
    play_gymnasium(ours, theirs, 20)
    monkeypatch.setattr(lunar_lander, "MAIN_ENGINE_POWER", 9)
    play_gymnasium(ours, theirs, 50)
    assert '"native"' in ours.explain()


@pytest.mark.parametrize("render_mode", [None, "rgb_array"])
def test_the_lander_does_not_leak(render_mode):
    """Gymnasium's keeps 1.6 KB at each reset."""
    with contextlib.closing(envring.make_vec("LunarLander-v3", max_episode_steps=1, render_mode=render_mode)) as envs:
        worker = psutil.Process(envs.stats()["workers"][0]["pid"])
        envs.reset(seed=0)

        def memory_after(episodes):
            for _ in range(2 * episodes):
                envs.step(np.array([2]))
            return worker.memory_info().rss

        before = memory_after(1500)
        assert memory_after(2500) - before < 2**20


def test_a_shape_lives_as_long_as_something_refers_to_it(own):
    own(envring.SyncVectorEnv([functools.partial(gym.make, "LunarLander-v3")]))
    definition = lunar_lander.fixtureDef(shape=lunar_lander.circleShape(radius=3))
    view = lunar_lander.fixtureDef(shape=lunar_lander.circleShape(radius=5)).shape
    gc.collect()
    others = [lunar_lander.circleShape(radius=1) for _ in range(100)]
    assert (definition.shape.radius, view.radius, others[0].radius) == (3, 5, 1)


def test_the_memory_of_another_version_is_never_read(tmp_path):
    script = """
        import Box2D, ctypes, envring, gymnasium as gym
        from compare import play_gymnasium
        Box2D.__version__, ctypes.string_at = "3.1.0", None
        ours, theirs = (make("LunarLander-v3", 2, "sync") for make in (envring.make_vec, gym.make_vec))
        play_gymnasium(ours, theirs, 150)
        assert ours.backend == "python" and "not of version 2.3" in ours.explain(), ours.explain()
    """
    run_script(tmp_path, script)

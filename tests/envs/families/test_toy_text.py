"""Native FrozenLake, Taxi, CliffWalking and Blackjack against Gymnasium's."""

import functools

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, play_sb3
from gymnasium.envs.toy_text import frozen_lake
from helpers import run_script
from stable_baselines3.common import env_util, vec_env

THREADED = [
    ("FrozenLake-v1", {}),
    ("FrozenLake8x8-v1", {"success_rate": 0.6, "reward_schedule": (2.5, -1, 0)}),
    ("FrozenLake-v1", {"desc": ["SFS", "HFG"], "is_slippery": False}),
    ("CliffWalking-v1", {}),
    ("CliffWalkingSlippery-v1", {}),
    ("Taxi-v4", {}),
    ("Taxi-v4", {"is_rainy": True}),
]
OTHERS = [
    ("Taxi-v4", {"fickle_passenger": True, "fickle_probability": 0.9, "max_episode_steps": 400}),
    ("Blackjack-v1", {}),
    ("Blackjack-v1", {"sab": False, "natural": True}),
    ("Blackjack-v1", {"sab": False}),
]


def pair_of(own, env_id, cls=envring.AsyncVectorEnv, keywords=None, **kwargs):
    env_fns = [functools.partial(gym.make, env_id, **{"max_episode_steps": 30, **kwargs})] * 4
    return own(cls(env_fns, **keywords or {})), own(gym.vector.SyncVectorEnv(env_fns))


def step_both(ours, theirs, steps):
    for _ in range(steps):
        actions = theirs.action_space.sample()
        assert_same(ours.step(actions), theirs.step(actions))


@pytest.mark.parametrize("cls", [envring.AsyncVectorEnv, envring.SyncVectorEnv])
@pytest.mark.parametrize(("env_id", "kwargs"), THREADED + OTHERS)
def test_results_and_attributes_are_equal(own, env_id, kwargs, cls):
    ours, theirs = pair_of(own, env_id, cls, **kwargs)
    assert play_gymnasium(ours, theirs, 900) > 4
    for name in vars(theirs.envs[0].unwrapped).keys() & {"s", "lastaction", "dealer", "dealer_top_card_value_str"}:
        assert ours.get_attr(name) == theirs.get_attr(name)
    assert '"native"' in ours.explain()
    assert ("threads" in ours.explain()) == (cls is envring.AsyncVectorEnv and (env_id, kwargs) in THREADED)


@pytest.mark.parametrize("keywords", [{}, {"workers": 2}, {"max_worker_memory": 2**34}])
@pytest.mark.parametrize(("env_id", "kwargs"), [THREADED[1], THREADED[5]])
def test_sb3s_face_is_equal_with_any_keywords(own, env_id, kwargs, keywords):
    ours = own(
        envring.sb3.make_vec_env(env_id, 3, env_kwargs=kwargs, vec_env_cls=envring.sb3.SubprocVecEnv, **keywords)
    )
    forked = {"vec_env_cls": vec_env.SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    assert play_sb3(ours, own(env_util.make_vec_env(env_id, 3, env_kwargs=kwargs, **forked)), 450) > 2
    assert ours.backend == "native"
    assert len(ours.stats()["workers"]) == 1


@pytest.mark.parametrize("render_mode", ["rgb_array", "ansi"])
@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_frames_are_equal_also_after_the_table_is_replaced(own, env_id, render_mode):
    ours, theirs = pair_of(own, env_id, render_mode=render_mode, max_episode_steps=5)
    play_gymnasium(ours, theirs, 1)
    for _ in range(12):
        assert_same(ours.render(), theirs.render())
        step_both(ours, theirs, 1)
    for envs in (ours, theirs):
        envs.set_attr("s", 9)
    step_both(ours, theirs, 3)
    assert "threads" in ours.explain()
    table = theirs.get_attr("P")[0]
    for envs in (ours, theirs):
        envs.set_attr("P", [{state: dict(enumerate(reversed(ways.values()))) for state, ways in table.items()}] * 4)
    step_both(ours, theirs, 20)
    assert_same(ours.render(), theirs.render())
    assert ours.backend == "native"


def test_a_table_takes_whole_floats_as_actions(own):
    ours, theirs = pair_of(own, "FrozenLake-v1")
    play_gymnasium(ours, theirs, 1)
    for actions in (np.arange(4.0), np.ones(4, np.float16), [1.0, 0, 3.0, True]):
        assert_same(ours.step(actions), theirs.step(actions))
    assert "threads" in ours.explain()
    for wrong in (0.5, 6.0, 1e30, np.nan):
        with pytest.raises(KeyError):  # the env's own error
            ours.step(np.full(4, wrong))


def test_each_env_keeps_its_own_random_map(own):
    envs = own(envring.make_vec("FrozenLake-v1", 3, map_name=None, is_slippery=False))
    maps = envs.get_attr("desc")
    assert len({one.tobytes() for one in maps}) == 3
    makers = [functools.partial(gym.make, "FrozenLake-v1", desc=one, is_slippery=False) for one in maps]
    play_gymnasium(envs, own(gym.vector.SyncVectorEnv(makers)), 200)


def test_a_snapshot_moves_between_threads_and_workers_and_knows_its_table(own):
    first, theirs = pair_of(own, "Taxi-v4", is_rainy=True)
    play_gymnasium(first, theirs, 17)
    second, _ = pair_of(own, "Taxi-v4", keywords={"backend": "python"}, is_rainy=True)
    second.restore(first.snapshot())
    step_both(second, theirs, 20)
    first.restore(second.snapshot())
    step_both(first, theirs, 20)
    with pytest.raises(ValueError, match="table"):
        pair_of(own, "Taxi-v4")[0].restore(first.snapshot())


def test_a_table_may_be_changed_in_place_or_hold_odd_types(own):
    ours, theirs = pair_of(own, "FrozenLake-v1", envring.SyncVectorEnv)
    play_gymnasium(ours, theirs, 20)
    for envs in (ours, theirs):
        envs.envs[0].unwrapped.P[0][1][:] = [(0.5, 14, np.float32(3), False), (0.25, np.int64(2), 1, np.True_)]
        envs.envs[1].unwrapped.P[0][2] = [[np.float32(1), 3, 0.5, False]]
        envs.envs[2].unwrapped.initial_state_distrib[:2] = 0.5
    play_gymnasium(ours, theirs, 200)


def test_a_patched_draw_stays_in_python(own, monkeypatch):
    monkeypatch.setattr(frozen_lake, "categorical_sample", lambda chances, _: int(np.argmax(chances)))
    ours, theirs = pair_of(own, "FrozenLake-v1", keywords={"context": "fork"})
    play_gymnasium(ours, theirs, 30)
    assert "categorical_sample has been patched" in ours.explain()


def test_nothing_needs_ale_or_box2d(tmp_path):
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["ale_py", "Box2D", "cv2"]))
        import envring
        print(envring.make_vec("Blackjack-v1", 2).backend)
    """
    assert run_script(tmp_path, script)[0].strip() == "native"

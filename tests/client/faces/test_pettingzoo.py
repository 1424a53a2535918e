"""ParallelVectorEnv beside a plain loop over the envs."""

import contextlib
import copy
import functools

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
import teams
from compare import assert_same
from envring.pettingzoo import ParallelVectorEnv
from gymnasium.vector import AutoresetMode
from helpers import Ballast, envring_command, memory_limit, run_script, slow, soak_count, worker_pids
from hypothesis import given, settings
from hypothesis import strategies as st
from mpe2 import simple_spread_v4
from teams import Loop, Party
from video import decode


def actions_for(envs, steps):
    space = copy.deepcopy(envs.action_space)
    space.seed(steps)
    return [space.sample() for _ in range(steps)]


def compare(ours, loop, steps, seed=5):
    """Returns how many agents left before their episodes ended."""
    assert_same(ours.reset(seed=seed), loop.reset(seed))
    left = 0
    for number, actions in enumerate(actions_for(ours, steps)):
        assert_same(ours.agent_mask, loop.agent_mask)
        assert_same(ours.step(actions), expected := loop.step(actions), f"step {number}")
        assert_same(ours.ended, loop.ended)
        left += sum((terminated & ~loop.ended).sum() for terminated in expected[2].values())
        if number % 40 == 3:
            assert_same(ours.state(), teams.stacked(ours.state_space, [env.state() for env in loop.envs]))
        if loop.ended.any() and loop.mode is AutoresetMode.DISABLED:
            assert_same(ours.reset(options={"reset_mask": ours.ended}), loop.reset(mask=loop.ended.copy()))
    return left


KINDS = st.tuples(st.sampled_from(list(teams.OBSERVATIONS)), st.sampled_from(list(teams.ACTIONS)))


@settings(max_examples=soak_count(600))
@given(
    kinds=st.lists(KINDS, min_size=1, max_size=4) | KINDS.map(lambda kind: [kind] * 3),
    churn=st.sampled_from([0, 0.1, 0.5]),
    mode=st.sampled_from(AutoresetMode),
    copies=st.integers(1, 3),
    workers=st.integers(1, 2),
    seed=st.integers(0, 2**40),
)
def test_agents_that_come_and_go(kinds, churn, mode, copies, workers, seed):
    env_fns = [functools.partial(Party, kinds, churn=churn)] * copies
    with contextlib.closing(ParallelVectorEnv(env_fns, autoreset_mode=mode, workers=workers)) as ours:
        assert list(ours.single_action_space) == ours.possible_agents == Party(kinds).possible_agents
        compare(ours, Loop(env_fns, mode), 40, seed)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("make", [teams.spread, teams.adversary])
def test_mpe(own, make, mode):
    compare(own(ParallelVectorEnv([make] * 3, autoreset_mode=mode)), Loop([make] * 3, mode), 60)


@pytest.mark.slow
def test_images_and_deaths(own):
    env_fns, mode = [teams.zombies] * 2, AutoresetMode.SAME_STEP
    assert compare(own(ParallelVectorEnv(env_fns, autoreset_mode=mode)), Loop(env_fns, mode), 200) > 0


def test_action_masks_come_from_observations_or_infos(own):
    envs = own(
        ParallelVectorEnv(
            [functools.partial(Party, [("masked", "choice"), ("box", "choice"), ("box", "box")], churn=0)] * 2
        )
    )
    observations, _ = envs.reset(seed=0)
    assert_same(envs.action_masks(), {"zed": observations["zed"]["action_mask"] != 0, "amy": np.ones((2, 3), bool)})
    envs.step(envs.action_space.sample())
    assert envs.action_masks()["amy"].tolist() == [[True, False, False]] * 2


def test_bad_actions_are_refused_before_any_env_moves(own):
    ours, loop = (
        own(ParallelVectorEnv([Party] * 2, autoreset_mode="Disabled")),
        Loop([Party] * 2, AutoresetMode.DISABLED),
    )
    assert_same(ours.reset(seed=1), loop.reset(1))
    good = actions_for(ours, 1)[0]
    for bad, cause in [
        (np.zeros((2, 3)), "dict"),
        ({**good, "eve": good["zed"]}, "no agent 'eve'"),
        ({**good, "amy": [0]}, r"'amy'.*\(2,\).*\(1,\)"),
        ({}, "no actions for"),
    ]:
        with pytest.raises(ValueError, match=cause):
            ours.step(bad)
    assert_same(ours.step(good), loop.step(good))
    with pytest.raises(gym.error.ResetNeeded):
        for _ in range(9):
            ours.step(good)


def test_an_agent_that_is_in_no_env_needs_no_actions(own):
    env_fns = [functools.partial(Party, churn=0.6)]
    ours, loop = own(ParallelVectorEnv(env_fns)), Loop(env_fns)
    assert_same(ours.reset(seed=1), loop.reset(1))
    for actions in actions_for(ours, 30):
        assert_same(
            ours.step({one: own for one, own in actions.items() if ours.agent_mask[one][0]}), loop.step(actions)
        )


def test_calls_reach_the_env_under_pettingzoos_wrappers(own):
    envs = own(ParallelVectorEnv([teams.spread] * 2))
    envs.set_attr("max_cycles", [2, 3])
    envs.reset()
    assert envs.get_attr("max_cycles") == (2, 3) and envs.get_attr("num_agents") == (3, 3)
    assert [envs.step(one)[3]["agent_0"].tolist() for one in actions_for(envs, 3)][1:] == [[True, False], [False, True]]


def test_first_ready_steps_are_each_envs_own(own):
    ours, loops = own(ParallelVectorEnv([Party] * 3)), [Loop([Party]) for _ in range(3)]
    ours.reset(seed=4)
    for number, loop in enumerate(loops):
        loop.reset(4 + number)
    ids = range(3)
    for _ in range(40):
        ours.send({agent: np.ones(len(ids), int) for agent in ours.possible_agents}, ids)
        observations, rewards, *_, ids = ours.recv()
        for row, env in enumerate(ids):
            expected = loops[env].step({agent: np.ones(1, int) for agent in ours.possible_agents})
            assert_same([observations["amy"][row], rewards[7][row]], [expected[0]["amy"][0], expected[1][7][0]])
            assert ours.agent_mask["zed"][env] == loops[env].agent_mask["zed"][0]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_lost_worker_truncates_its_agents_and_the_others_go_on(own, mode):
    env_fns = [functools.partial(Party, churn=0)] * 2
    ours, loop = own(ParallelVectorEnv(env_fns, autoreset_mode=mode, on_failure="restart")), Loop(env_fns, mode)
    ours.reset(seed=0), loop.reset(0)
    first, second, third = actions_for(ours, 3)
    last, _ = ours.step(first)[0], loop.step(first)
    ours.set_attr("dies_at", [2, None])
    with pytest.warns(RuntimeWarning, match="restarted a worker"):
        observations, rewards, terminated, truncated, infos = ours.step(second)
    expected = loop.step(second)
    assert ours.ended.tolist() == infos.get("final_info", infos)["_envring.failure"].tolist() == [True, False]
    if mode is AutoresetMode.SAME_STEP:
        assert infos["final_state"].shape == (2, 2) and not infos["_final_state"].any()
    for agent in ours.possible_agents:
        assert (rewards[agent].tolist(), terminated[agent].any()) == ([0, expected[1][agent][1]], False)
        assert truncated[agent].tolist() == [True, False]
        assert_same(infos.get("final_obs", observations)[agent][0], last[agent][0])
        assert ours.agent_mask[agent].tolist() == [mode is AutoresetMode.SAME_STEP, True]
    if mode is AutoresetMode.DISABLED:
        ours.reset(options={"reset_mask": ours.ended})
    ours.step(third)
    assert ours.agent_mask["amy"].all() and ours.stats()["workers"][0]["restarts"] == 1


def test_a_worker_past_its_memory_hands_its_stream_on(own):
    ours = own(
        ParallelVectorEnv([teams.spread], max_worker_memory=(limit := memory_limit()), autoreset_mode="SameStep")
    )
    ours.set_attr("ballast", Ballast(limit))
    before = worker_pids(ours)
    compare(ours, Loop([teams.spread], AutoresetMode.SAME_STEP), 55)
    assert worker_pids(ours) != before


@pytest.mark.parametrize("make", [Party, teams.adversary, slow(teams.zombies)])
def test_a_snapshot_continues(own, make):
    first, second = (own(ParallelVectorEnv([make] * 2)) for _ in range(2))
    first.reset(seed=0)
    for steps in (8, 17):
        seen = [first.step(actions)[0] for actions in actions_for(first, steps)][-1]
        assert_same(second.restore(first.snapshot(), allow_pickle=True), seen)
        assert_same((second.agent_mask, second.ended), (first.agent_mask, first.ended))
        for actions in actions_for(first, 50):
            assert_same(second.step(actions), first.step(actions))


def test_a_named_pool_outlives_its_trainer(own, serve):
    serve()
    (first := ParallelVectorEnv([teams.spread] * 2, name="spread")).reset()
    pids = worker_pids(first)
    first.close()
    second = own(ParallelVectorEnv([teams.spread] * 2, name="spread"))
    compare(second, Loop([teams.spread] * 2), 30)
    assert worker_pids(second) == pids and "simple_spread_v4" in envring_command("ps")[0]


def test_a_clip_lasts_until_the_last_agent_leaves(own, tmp_path):
    make = functools.partial(Party, render_mode="rgb_array")
    envs = own(envring.RecordVideo(ParallelVectorEnv([make] * 2), tmp_path / "clips", episode_trigger=lambda n: n == 0))
    envs.reset(seed=3)
    ends = [(envs.step(actions), envs.ended[0])[1] for actions in actions_for(envs, 12)]
    envs.close()
    frames = decode(tmp_path / "clips/rl-video-episode-0.mp4")[0]
    assert len(frames) == ends.index(True) + 2 > 3 and frames[0].shape == (16, 32, 3)


@pytest.mark.parametrize(
    "make",
    [
        lambda fn: envring.AsyncVectorEnv([fn]),
        lambda fn: envring.SyncVectorEnv([fn]),
        lambda fn: envring.make_vec(fn, wrappers=[gym.wrappers.RecordEpisodeStatistics]),
        lambda fn: envring.sb3.DummyVecEnv([fn]),
        lambda fn: envring.sb3.make_vec_env(fn),
        lambda fn: envring.sb3.make_vec_env(fn, vec_env_cls=envring.sb3.SubprocVecEnv),
    ],
)
def test_another_class_names_the_way_out(make):
    with pytest.raises(TypeError, match=r"ParallelVectorEnv.*concat_vec_envs"):
        make(teams.spread)
    with pytest.raises(TypeError, match=r"turn-based.*parallel_env\(\)"):
        make(simple_spread_v4.env)


@pytest.mark.parametrize(
    ("keywords", "part"),
    [
        ({"names": ("amy", "zed", 7)}, "agents"),
        ({"kinds": [("image", "choice")] * 3}, "observation spaces"),
        ({"kinds": [("box", "box")] * 3}, "action spaces"),
    ],
)
def test_copies_that_differ_are_refused(keywords, part):
    with pytest.raises(ValueError, match=f"the same {part}.*copy 1"):
        ParallelVectorEnv([Party, functools.partial(Party, **keywords)])


def test_this_one_names_the_way_out_for_other_envs():
    with pytest.raises(TypeError, match="turn-based"):
        ParallelVectorEnv([simple_spread_v4.env])
    with pytest.raises(TypeError, match="AsyncVectorEnv"):
        ParallelVectorEnv([lambda: gym.make("CartPole-v1")])


def test_envring_imports_none_of_these_libraries(tmp_path):
    script = "import sys, envring, envring.pettingzoo; print(*{name.partition('.')[0] for name in sys.modules})"
    libraries = {"pettingzoo", "supersuit", "tianshou", "torch", "torchrl", "skrl", "ray", "stable_baselines3"}
    assert not libraries & set(run_script(tmp_path, script)[0].split())

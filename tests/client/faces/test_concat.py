"""concat_vec_envs beside SuperSuit's."""

import functools

import envring
import envring.sb3
import numpy as np
import pytest
import supersuit
import teams
from compare import assert_same
from envring.pettingzoo import concat_vec_envs
from gymnasium.vector import AutoresetMode
from helpers import envring_command, finish, start
from resumable_run import digest_of
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor
from teams import Loop, Party
from video import decode


def black_death():
    return supersuit.black_death_v3(teams.knights_archers_zombies_v11.parallel_env(spawn_delay=1, max_cycles=170))


MAKERS = [
    teams.spread,
    lambda: teams.spread(continuous_actions=True),
    lambda: supersuit.frame_stack_v1(supersuit.pad_observations_v0(teams.simple_adversary_v3.parallel_env()), 2),
    pytest.param(black_death, marks=pytest.mark.slow),
]


@pytest.mark.parametrize("make", MAKERS)
def test_the_rows_and_numbers_are_supersuits_on_both_faces(own, make):
    theirs = own(supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(make()), 2))
    ours, sb3s = own(concat_vec_envs(make, 2)), own(concat_vec_envs(make, 2, "stable_baselines3"))
    assert ours.single_observation_space == sb3s.observation_space == theirs.observation_space
    assert ours.num_envs == sb3s.num_envs == theirs.num_envs == len(sb3s.seed(9))
    expected = theirs.reset(seed=9)[0]
    assert_same([ours.reset(seed=9)[0], sb3s.reset()], [expected] * 2)
    ours.action_space.seed(0)
    ends = 0
    for _ in range(180 if make is black_death else 60):
        actions = ours.action_space.sample()
        actions = actions.astype(np.float64) if actions.dtype.kind == "f" else actions
        observations, rewards, terminated, truncated, infos = theirs.step(actions)
        flags = terminated.astype(bool), truncated.astype(bool)
        step, sb3_step = ours.step(actions), sb3s.step(actions)
        assert_same(step[:4], (observations, rewards, *flags))
        assert_same(sb3_step[:3], (observations, rewards, flags[0] | flags[1]))
        assert [info["TimeLimit.truncated"] for info in sb3_step[3]] == (flags[1] & ~flags[0]).tolist()
        for row in np.flatnonzero(sb3_step[2]):
            final = infos[row]["terminal_observation"]
            assert_same([step[4]["final_obs"][row], sb3_step[3][row]["terminal_observation"]], [final, final])
            ends += 1
    assert ends


@pytest.mark.parametrize("kind", [("box", "choice"), ("masked", "both")])
def test_a_row_is_done_when_its_agent_leaves_and_when_the_episode_ends(own, kind):
    make = functools.partial(Party, [kind] * 3)
    ours, loop = own(concat_vec_envs(make, 2)), Loop([make] * 2, AutoresetMode.SAME_STEP)
    leaf = (lambda batch: batch["observation"]) if kind[0] == "masked" else (lambda batch: batch)

    def every_third(batch, first):
        return {key: batch[key][first::3] for key in batch} if isinstance(batch, dict) else batch[first::3]

    def rows(by_agent, leaf=lambda column: column):
        return np.stack([leaf(column) for column in by_agent.values()], 1).reshape(6, -1)

    assert_same(leaf(ours.reset(seed=2)[0]), rows(loop.reset(2)[0], leaf))
    for _ in range(60):
        assert_same(ours.agent_mask, rows(loop.agent_mask)[:, 0])
        actions = ours.action_space.sample()
        by_agent = {agent: every_third(actions, first) for first, agent in enumerate(loop.agents)}
        observations, rewards, terminated, truncated, infos = loop.step(by_agent)
        step = ours.step(actions)
        assert_same(
            (leaf(step[0]), step[1], step[3]),
            (rows(observations, leaf), rows(rewards)[:, 0].astype("f"), rows(truncated)[:, 0]),
        )
        assert_same(step[2] | step[3], rows(terminated)[:, 0] | loop.ended.repeat(3))
        for row in np.flatnonzero(step[2] | step[3]):
            last = infos["final_obs"] if loop.ended[row // 3] else observations
            assert_same(leaf(step[4]["final_obs"][row]), rows(last, leaf)[row])


def test_what_does_not_fit_is_refused_with_the_way_out(own):
    with pytest.raises(ValueError, match=r"'adversary_0' has .*pad_observations_v0"):
        concat_vec_envs(teams.adversary, 2)
    with pytest.raises(TypeError, match="function"):
        concat_vec_envs(teams.spread(), 2)
    with pytest.raises(ValueError, match="base_class"):
        concat_vec_envs(teams.spread, 2, "stable_baselines")
    envs = own(concat_vec_envs(teams.spread, 2, "stable_baselines3"))
    envs.reset()
    for bad in (np.zeros(2, int), np.full(6, 0.5)):
        with pytest.raises(ValueError, match="expected 6 actions"):
            envs.step(bad)


def test_sb3s_calls_masks_video_and_checkpoints_work_by_row(own, tmp_path):
    make = functools.partial(Party, [("box", "choice")] * 3, render_mode="rgb_array")
    envs = own(concat_vec_envs(make, 2, "stable_baselines3"))
    assert envs.unwrapped.metadata["name"] == "party"
    envs.set_attr("churn", 0.0, [4])
    assert envs.get_attr("churn") == [0.2] * 3 + [0.0] * 3
    recorder = own(envring.sb3.VecVideoRecorder(envs, tmp_path, lambda step: step == 0, 4))
    MaskablePPO("MlpPolicy", recorder, n_steps=8, batch_size=16).learn(48)
    assert [len(decode(clip)[0]) for clip in tmp_path.glob("*.mp4")] == [5]
    envs.reset()
    envs.step(np.zeros(6, int))
    assert [mask.tolist() for mask in envs.env_method("action_masks", indices=[3, 5])] == [[True, False, False]] * 2

    def model():
        envs = own(VecMonitor(concat_vec_envs(make, 2, "stable_baselines3")))
        return PPO("MlpPolicy", envs, n_steps=8, batch_size=16, seed=0)

    envring.sb3.Checkpoints(tmp_path).learn(model(), 96)
    assert digest_of(envring.sb3.Checkpoints(tmp_path).learn(model(), 192)) == digest_of(model().learn(192))


SUPERSUIT = """
import hashlib, numpy as np, supersuit as ss
from mpe2 import simple_spread_v4

def make(**keywords):
    return ss.concat_vec_envs_v1(ss.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env()), 4, **keywords)

for num_cpus in (0, 2, 3):
    envs, digest = make(num_cpus=num_cpus), hashlib.sha256()
    digest.update(envs.reset(seed=0)[0])
    for step in range(30):
        observations, rewards, _, truncated, infos = envs.step(np.full(envs.num_envs, step % envs.action_space.n))
        final = infos[5].get("terminal_observation", rewards)
        digest.update(observations.tobytes() + rewards.tobytes() + final.tobytes())
    print(digest.hexdigest(), envs.observation_space)
    envs.close()

from stable_baselines3 import PPO
envs = make(num_cpus=2, base_class="stable_baselines3")
PPO("MlpPolicy", envs, n_steps=32, batch_size=64).learn(1)
assert "TimeLimit.truncated" not in envs.step(np.zeros(envs.num_envs, int))[3][0]
envs.close()
"""


@pytest.mark.slow
def test_envring_run_goes_under_an_unedited_script(tmp_path):
    (tmp_path / "script.py").write_text(SUPERSUIT)
    (tmp_path / "first_half.py").write_text(SUPERSUIT.partition("from stable")[0])
    out, err = envring_command("run", "script.py", cwd=tmp_path)
    assert out == finish(start(["first_half.py"], tmp_path))[0]
    assert "replaced concat_vec_envs_v1 (3 times)" in err

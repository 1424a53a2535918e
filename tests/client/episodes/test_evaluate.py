"""envring.evaluate gives a serial loop's episodes, and loses no more than it must."""

import functools
import math
import re

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
import scipy.stats
import torch
from compare import assert_same, play
from episodes import Errand, PlainChunks, assert_as_in_a_loop, policy_for
from gymnasium import spaces
from helpers import PUCK, Ballast, kill_worker, memory_limit, soak_count, worker_pids
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Sampled
from uneven import Jittery, Paid
from video import Painted, assert_alike, decode

evaluate = functools.partial(envring.evaluate, progress=False)
BOX = spaces.Box(-1, 1, (2, 3))
OBSERVATIONS = [
    BOX,
    spaces.Discrete(5),
    spaces.Dict(a=BOX, b=spaces.Text(4)),
    spaces.Tuple([spaces.MultiBinary(2), BOX]),
]
ACTIONS = [BOX, spaces.Discrete(3), spaces.Dict(arm=BOX, grip=spaces.Discrete(2)), spaces.Tuple([BOX, BOX])]


def still(observations, episodes):
    return np.zeros((len(episodes), 2), np.float32)


class Drawn(Errand):
    """All that it gives follows from its seed and its task."""

    def __init__(self, observations, actions, task):
        super().__init__(task)
        self.observation_space, self.action_space = observations, actions

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)) + self.task)
        return self.observation_space.sample()

    def step(self, action):
        return super().step(spaces.flatten(self.action_space, action))


@settings(max_examples=soak_count(500))
@given(
    st.sampled_from(OBSERVATIONS),
    st.sampled_from(ACTIONS),
    st.integers(1, 5),
    st.none() | st.integers(1, 6),
    st.lists(st.tuples(st.integers(0, 2**40), st.none() | st.integers(1, 12), st.integers(0, 3)), max_size=9),
    st.booleans(),
    st.none() | st.tuples(st.integers(1, 4), st.none() | st.integers(1, 3)),
    st.none() | st.integers(1, 5),
    st.sampled_from(["NextStep", "SameStep", "Disabled"]),
)
def test_episodes_equal_a_serial_loops(observations, actions, count, min_envs, plan, has_tasks, chunks, most, mode):
    def make(task, chunking):
        env = Jittery(Drawn(observations, actions, task * has_tasks))
        return chunking(env, *chunks) if chunks else env

    seeds, options = [one[0] for one in plan], [one[1] and {"length": one[1]} for one in plan]
    ours, theirs = (
        [functools.partial(make, one[2], cls) for one in plan] for cls in (envring.ActionChunks, PlainChunks)
    )
    envs = envring.AsyncVectorEnv([lambda: make(0, envring.ActionChunks)] * count, autoreset_mode=mode)
    try:
        env_fns = ours if has_tasks else None
        episodes = evaluate(envs, policy_for(envs), seeds, options, env_fns, min_envs, True, max_steps=most)
    finally:
        envs.close()
    assert_as_in_a_loop(episodes, theirs, seeds, options, most)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5", "FrozenLake-v1"])
def test_native_envs_and_their_variants(own, env_id):
    envs, plain = own(envring.make_vec(env_id, 3)), functools.partial(gym.make, env_id)
    short = [functools.partial(plain, max_episode_steps=steps) for steps in range(2, 9)]
    for env_fns in (None, short, None):
        episodes = evaluate(envs, policy_for(envs), range(7), env_fns=env_fns, keep=True, min_envs=2)
        assert_as_in_a_loop(episodes, env_fns or [plain] * 7, range(7))
    assert len(worker_pids(envs)) == 1


def test_a_plug_in_runs_episodes_but_no_function(own):
    envs = own(envring.make_vec(PUCK, 3))
    first, second = (evaluate(envs, policy_for(envs), range(5), min_envs=n, max_steps=9) for n in (1, 3))
    assert [one.total_reward for one in first] == [one.total_reward for one in second]
    with pytest.raises(ValueError, match="no Python"):
        evaluate(envs, policy_for(envs), [0], env_fns=[Errand])


def test_sb3s_class_and_a_policy_in_pytorch(own):
    envs = own(envring.sb3.make_vec_env("Pendulum-v1", 2, vec_env_cls=envring.sb3.SubprocVecEnv))
    episodes = evaluate(envs, lambda seen, _: torch.tensor(seen[:, :1], requires_grad=True), [4, 4, 5])
    assert [one.info["episode"]["r"] for one in episodes] == [round(one.total_reward, 6) for one in episodes]
    assert episodes[0].total_reward == episodes[1].total_reward != episodes[2].total_reward
    envs.reset()
    assert any("terminal_observation" in envs.step(np.zeros((2, 1)))[3][0] for _ in range(200))


def test_a_run_repeats_and_no_env_steps_past_the_list(own):
    envs, batches = own(envring.make_vec(lambda: Jittery(Errand(), 0.003), 4)), []

    def policy(observations, episodes):
        batches.append([(one.env, one.index, one.step) for one in episodes])
        return still(observations, episodes) + observations.mean()

    first, second = (evaluate(envs, policy, range(11)) for _ in range(2))
    assert batches[: len(batches) // 2] == batches[len(batches) // 2 :]
    assert [one.total_reward for one in first] == [one.total_reward for one in second]
    assert sum(envs.get_attr("steps_taken")) == 2 * sum(one.length for one in first)


def test_with_min_envs_a_slow_episode_holds_up_no_other(own, tmp_path):
    class Gated(Errand):
        def step(self, action):
            while self.options and not (tmp_path / "open").exists():
                pass
            return super().step(action)

    def policy(observations, episodes):
        if episodes[-1].index == 5:
            (tmp_path / "open").touch()
        return still(observations, episodes)

    envs = own(envring.make_vec(Gated, 2, step_timeout=20))
    episodes = evaluate(envs, policy, range(6), [{"length": 1}] + [None] * 5, min_envs=1)
    assert [(one.env, one.error) for one in episodes] == [(0, None)] + [(1, None)] * 5


def test_the_policy_may_call_the_envs_that_wait_for_it(own):
    def policy(observations, episodes):
        answers = envs.call_each("describe", env_ids=[one.env for one in episodes])
        assert [answer[0] for answer in answers] == [one.index for one in episodes]
        return still(observations, episodes)

    envs = own(envring.make_vec(Errand, 3))
    evaluate(envs, policy, range(7), env_fns=[functools.partial(Errand, task) for task in range(7)], min_envs=1)
    for use in (envs.reset, lambda: envs.call("describe"), lambda: envs.rebuild(Errand), envs.snapshot):
        with pytest.raises(envring.Error, match="call_each"):
            evaluate(envs, lambda *_, use=use: use(), [0])
    assert envs.reset(seed=0)[1]["task"].tolist() == [0] * 3


def test_an_episodes_env_is_new_and_the_pools_own_comes_back(own, tmp_path):
    make = functools.partial(Errand, diary=tmp_path / "diary")
    envs = own(envring.sb3.SubprocVecEnv([make], "fork"))
    envs.set_attr("steps_taken", 50)
    for _ in range(2):
        evaluate(envs, still, [0], env_fns=functools.partial(make, 7))
    with pytest.raises(gym.error.ResetNeeded, match="evaluate"):
        envs.step(np.zeros((1, 2)))
    envs.set_attr("task", 1)
    assert envs.reset()[0, 0] == 1 and envs.get_attr("steps_taken") == [50]
    assert (tmp_path / "diary").read_text() == "made 0\nclosed 0\n" + "made 7\nclosed 7\n" * 2 + "made 0\n"


@pytest.mark.parametrize("make", [Errand, functools.partial(gym.make, "CartPole-v1")])
def test_a_snapshot_from_before_it_continues_exactly(own, make):
    envs = own(envring.make_vec(make, 3))
    envs.reset(seed=0)
    snapshot, expected = envs.snapshot(), play(envs, 60)
    evaluate(envs, policy_for(envs), range(2), env_fns=lambda: gym.wrappers.TimeLimit(make(), 3))
    envs.restore(snapshot, allow_pickle=True)
    assert_same(play(envs, 60), expected)


@pytest.mark.parametrize("backend", ["auto", "python"])
def test_so_do_its_parameters(own, backend):
    envs = own(envring.make_vec("Pendulum-v1", 3, backend=backend))
    envs.set_parameters(g=3.0)
    envs.reset()
    evaluate(envs, policy_for(envs), range(2), env_fns=lambda: gym.make("Pendulum-v1"), max_steps=2)
    envs.reset()
    assert envs.get_parameters()["g"].ravel().tolist() == [3.0] * 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_new_worker_has_what_the_pools_own_env_comes_back_with(own):
    envs = own(envring.make_vec(Errand, 1, on_failure="restart"))
    envs.set_attr("task", 5)
    envs.call("skip")
    evaluate(envs, still, range(4), with_a_mishap("segfault", 1, count=4), Errand)
    for _ in range(2):
        assert (envs.get_attr("task"), envs.get_attr("steps_taken")) == ((5,), (0,))
        kill_worker(envs)


def test_an_interrupt_leaves_no_part_of_a_clip(own, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        evaluate(own(envring.make_vec(Painted, 2)), lambda *_: interrupt(), range(2), video_folder=tmp_path / "clips")
    assert not any((tmp_path / "clips").iterdir())


def test_a_build_has_more_time_than_a_step(own):
    envs = own(envring.make_vec(Errand, 1, step_timeout=0.3))
    assert evaluate(envs, still, [0], env_fns=lambda: Errand(delay=1))[0].error is None


def test_a_worker_past_its_memory_limit_is_replaced_between_tasks(own):
    envs = own(envring.make_vec(Errand, 1, max_worker_memory=(limit := memory_limit())))
    pids, env_fns = worker_pids(envs), [functools.partial(Errand, task) for task in (1, 2)]
    episodes = evaluate(envs, policy_for(envs), [0, 1], [{"load": Ballast(limit)}, None], env_fns, keep=True)
    assert_as_in_a_loop(episodes, env_fns, [0, 1])
    assert worker_pids(envs) != pids


def with_a_mishap(what, step, once=None, count=7):
    return [{"length": 5, **({"mishap": (what, step, once)} if index == 2 else {})} for index in range(count)]


CAUSES = {"raise": "ZeroDivisionError", "segfault": "SIGSEGV", "hang": "step_timeout"}


@pytest.mark.parametrize("step", [0, 2])
@pytest.mark.parametrize(
    ("what", "keywords"),
    [
        ("raise", {}), ("segfault", {}), ("hang", {"step_timeout": 0.5}), ("segfault", {"workers": 1}),
        ("raise", {"on_failure": "restart"}), ("raise", {"on_failure": "restart", "workers": 1}),
        ("segfault", {"on_failure": "restart"}),
    ],
)  # fmt: skip
def test_a_crash_costs_one_episode(own, what, step, keywords):
    envs = own(envring.make_vec(Errand, 3, **keywords))
    envs.rebuild(functools.partial(Errand, 3))
    expected = evaluate(envs, policy_for(envs), range(10, 17), {"length": 5})
    with pytest.warns(RuntimeWarning, match=r"episode 2 \(seed 12\) crashed after \d steps, and is left out"):
        episodes = evaluate(envs, policy_for(envs), range(10, 17), with_a_mishap(what, step), keep=True)
    assert re.search(rf"^6 episodes.*Left out: episode 2 \(seed 12\).*{CAUSES[what]}", str(episodes), re.DOTALL)
    assert (episodes[2].length, len(episodes[2].rewards)) == (max(step - 1, 0),) * 2
    del episodes[2], expected[2]
    assert [(one.total_reward, one.error) for one in episodes] == [(one.total_reward, None) for one in expected]
    assert envs.reset(seed=0)[1]["task"].tolist() == [3] * 3


@pytest.mark.parametrize(("what", "step"), [("raise", 0), ("raise", 3), ("segfault", 0), ("segfault", 3)])
def test_under_restart_it_is_tried_again(own, tmp_path, what, step):
    envs, options = own(envring.make_vec(Errand, 3, on_failure="restart")), with_a_mishap(what, step, tmp_path / "once")
    env_fns = [functools.partial(Errand, task) for task in range(7)]
    with pytest.warns(RuntimeWarning, match="episode 2 .* is tried again"):
        episodes = evaluate(envs, policy_for(envs), range(7), options, env_fns, keep=True)
    assert_as_in_a_loop(episodes, env_fns, range(7), options)


def test_a_worker_is_not_replaced_by_one_that_would_differ(own):
    envs = own(envring.make_vec(Errand, 1))
    envs.set_attr("task", 5)
    assert envs.get_attr("task") == (5,)
    with pytest.warns(RuntimeWarning, match="left out"):
        assert evaluate(envs, still, range(7), with_a_mishap("segfault", 2), keep=True)[6].infos[0] == {"task": 5}
    envs.call("describe")
    with pytest.raises(envring.WorkerDied, match="on_failure") as raised:
        evaluate(envs, still, range(7), with_a_mishap("segfault", 2))
    assert "episode 2 (seed 2) at step 1 on env 0" in raised.value.__notes__[0] and len(raised.value.episodes) == 2
    assert "the call of `describe`" in raised.value.__notes__[1]


def test_afterwards_a_death_ends_the_pool_again(own):
    envs = own(envring.make_vec(Errand, 1))
    evaluate(envs, still, [0])
    with pytest.raises(envring.WorkerDied):
        envs.reset(options={"mishap": ("segfault", 0, None)})


def test_if_all_crash_it_raises(own):
    with pytest.warns(RuntimeWarning), pytest.raises(ZeroDivisionError) as raised:
        evaluate(own(envring.make_vec(Errand, 2)), still, range(3), {"mishap": ("raise", 1, None)})
    assert "Every episode has crashed" in "".join(raised.value.__notes__)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("bad", "kind", "text"),
    [
        (lambda: np.zeros((1, 3)), ValueError, r"episode 3 \(seed 3\) has the shape \(3,\), and its space has \(2,\)"),
        (lambda: np.zeros((4, 2)), ValueError, r"a row for each .* episode 3 \(seed 3\)"),
        (lambda: None, ValueError, r"a row for each .* episode 3 \(seed 3\)"),
        (lambda: (np.zeros((1, 2)), None), ValueError, r"a tuple for episode 3 \(seed 3\)"),
        (interrupt, KeyboardInterrupt, r"running episode 3 \(seed 3\) at step 0"),
    ],
)
def test_a_bad_policy_loses_no_finished_episode(own, bad, kind, text):
    envs = own(envring.make_vec(Errand, 1))
    with pytest.raises(kind, match=text) as raised:
        evaluate(envs, lambda seen, episodes: bad() if episodes[0].index == 3 else still(seen, episodes), range(5))
    assert str(raised.value.episodes) == str(evaluate(envs, still, range(3)))


def test_a_task_with_other_spaces_is_refused(own):
    envs = own(envring.make_vec(Errand, 1))
    with pytest.raises(ValueError, match=r"episode 2 \(seed 2\): .* observation space is Box") as raised:
        evaluate(envs, still, range(4), env_fns=[Errand, Errand, lambda: Paid(Sampled(BOX)), Errand])
    assert [one.index for one in raised.value.episodes] == [0, 1]
    assert envs.get_attr("task") == (0,)


@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ({"options": [{}] * 2}, "episode 2 has no entry in `options`"),
        ({"env_fns": [Errand] * 4}, "episode 3 has no seed"),
        ({"env_fns": [Errand, "Errand-v0", Errand]}, "episode 1 must be a function"),
        ({"seeds": 50}, r"range\(50\)"),
        ({"seeds": [0, 1.5]}, "seed of episode 1"),
        ({"min_envs": 0}, "min_envs"),
        ({"max_steps": -1}, "max_steps"),
        ({"video_when": bool}, "video_folder"),
        ({"video_folder": "clips"}, "rgb_array"),
    ],
)
def test_bad_arguments_are_refused_before_any_reset(own, keywords, text):
    envs = own(envring.make_vec(Errand, 2))
    with pytest.raises((ValueError, TypeError), match=text):
        evaluate(envs, still, **{"seeds": range(3), **keywords})
    assert not envs._pool.has_state()


def test_so_are_vector_envs_that_cannot_run_episodes(own):
    wrapped = gym.wrappers.vector.NormalizeObservation(own(envring.make_vec(Errand, 1)))
    for envs, text in (
        (wrapped, "unwrapped"),
        (envring.SyncVectorEnv([Errand]), "got a Sync"),
        (Errand(), "got a Err"),
    ):
        with pytest.raises(TypeError, match=text):
            evaluate(envs, still, [0])


@pytest.mark.parametrize("count", [1, 2, 5, 6, 40])
def test_the_table_has_the_usual_intervals(own, capsys, count):
    episodes = envring.evaluate(own(envring.make_vec(Errand, 2)), still, range(count))
    assert f"{count}/{count}" in capsys.readouterr().err
    assert [one.success for one in episodes] == [one.length >= 4 for one in episodes]
    returns, summary = [one.total_reward for one in episodes], episodes.summary()
    interval = scipy.stats.ttest_1samp(returns, 0).confidence_interval() if count > 1 else (math.nan,) * 2
    assert np.subtract(summary["return"], np.mean(returns)) == pytest.approx(
        np.subtract((np.mean(returns), *interval), np.mean(returns)), 0.002, nan_ok=True
    )
    test = scipy.stats.binomtest(sum(one.success for one in episodes), count)
    assert summary["success"] == pytest.approx((test.statistic, *test.proportion_ci(method="wilson")))
    assert re.search(rf"success +{test.statistic:.1%} +[\d.]+% to [\d.]+%", str(episodes))


@pytest.mark.parametrize("min_envs", [None, 1])
def test_each_wanted_episode_gets_its_clip(own, tmp_path, min_envs):
    env_fns = [functools.partial(Painted, index, (32 + 16 * index, 48), 3 + index) for index in range(5)]
    episodes = evaluate(
        own(envring.make_vec(Painted, 2)), lambda seen, _: seen, range(20, 25), None, env_fns, min_envs,
        video_folder=tmp_path / "clips", video_when=lambda episode: episode.length != 4,
    )  # fmt: skip
    names = [f"episode-{index}-seed-2{index}.mp4" for index in (0, 2, 3, 4)]
    assert sorted(path.name for path in (tmp_path / "clips").iterdir()) == names and episodes[1].video is None
    envs = own(envring.make_vec(Painted, 1))
    evaluate(envs, lambda seen, _: seen, [20], video_folder=tmp_path / "clips", video_when=lambda _: False)
    for episode in episodes[:1] + episodes[2:]:
        env = env_fns[episode.index]()
        assert_alike(
            decode(episode.video)[0], [env.render(), *((env.step(0), env.render())[1] for _ in range(env.length))]
        )


def test_a_frame_that_fails_costs_only_the_rest_of_its_clip(own, tmp_path):
    env_fns = [Painted, lambda: Painted(spoil=lambda _: 1 / 0)]
    with pytest.warns(RuntimeWarning, match="episode-1-seed-1.mp4.part stopped: ZeroDivisionError"):
        episodes = evaluate(own(envring.AsyncVectorEnv(env_fns)), lambda seen, _: seen, [0, 1], video_folder=tmp_path)
    assert [(one.length, len(decode(one.video)[0])) for one in episodes] == [(7, 8), (7, 3)]

"""Every call works on a native pool, and snapshots, parameters, recovery and names go on working afterwards."""

import copy
import functools
import os
import shutil
import sys
import threading
from contextlib import closing
from pathlib import Path

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
import stacks
from compare import assert_same, play_gymnasium, play_sb3, random_actions
from helpers import PROBE_ENV, ROOT, envring_command, kill_worker, soak_count, wait_until, worker_pids
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common import env_util, vec_env
from stable_baselines3.common.monitor import load_results
from video import decode

UNKNOWN = ("label", {"needs": object})  # a value that only a pickle can hold


def go_on(pools, steps):
    rng = np.random.default_rng(steps)
    for _ in range(steps):
        actions = random_actions(pools[0].action_space, rng)
        first, *others = (envs.step(actions) for envs in pools)
        for other in others:
            assert_same(first, other)


def is_threaded(envs):
    return "threads of one Python worker" in envs.explain()


def pair(own, env_id, **keywords):
    ours = own(envring.make_vec(env_id, 2, max_episode_steps=20, **keywords))
    theirs = own(gym.make_vec(env_id, 2, "sync", max_episode_steps=20))
    play_gymnasium(ours, theirs, 7)
    return ours, theirs


def test_reading_state_and_changing_known_attributes_keep_the_worker(own):
    pools = ours, theirs = pair(own, "Hopper-v5")
    worker = worker_pids(ours)
    for mine, real in zip(ours.get_attr("data"), theirs.get_attr("data"), strict=True):
        for name in ("qpos", "qacc", "cfrc_ext", "xanchor", "efc_force", "actuator_force"):
            assert_same(getattr(mine, name), getattr(real, name), name)
    for envs in pools:
        envs.set_attr("_ctrl_cost_weight", [0.5, np.float64(2)])
        envs.set_attr("level", [1, "hard"])
        envs.call("set_state", np.array([0, 1.3, 0.1, 0, 0, 0]), np.zeros(6))
    assert ours.get_attr("level") == (1, "hard") and ours.get_attr("_ctrl_cost_weight") == (0.5, 2)
    go_on(pools, 30)
    assert worker_pids(ours) == worker and is_threaded(ours)


def test_an_attribute_may_be_set_before_the_first_reset(own):
    ours, theirs = own(envring.make_vec("CartPole-v1", 2)), own(gym.make_vec("CartPole-v1", 2, "sync"))
    for envs in (ours, theirs):
        envs.set_attr("gravity", [3.7, 20])
        envs.set_attr("masspole", 0.3)
    assert ours.get_attr("state") == (None, None) and ours.get_attr("gravity") == (3.7, 20)
    assert play_gymnasium(ours, theirs, 30) and is_threaded(ours)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Ant-v5"])
@pytest.mark.parametrize("change", [("_max_episode_steps", 9), UNKNOWN])
def test_snapshots_and_parameters_cross_a_call_in_both_directions(own, env_id, change):
    called, plain = (own(envring.make_vec(env_id, 2, max_episode_steps=20)) for _ in range(2))
    name, factor = ("masspole", 2) if env_id == "CartPole-v1" else ("body_mass", 1.5)
    for envs in (called, plain):
        envs.set_parameters([0], **{name: factor * envs.get_parameters(0)[name]})
        envs.reset(seed=0)
        envs.set_parameters([1], **{name: factor * envs.get_parameters(1)[name]})
    go_on((called, plain), 5)
    before = called.snapshot()
    called.set_attr(*change)
    assert is_threaded(called) and called.backend == "native"
    assert_same(*(envs.restore(called.snapshot(), allow_pickle=change is UNKNOWN) for envs in (plain, called)))
    go_on((called, plain), 25)
    assert_same(called.get_parameters(), plain.get_parameters())
    assert_same(called.restore(before), plain.restore(before))
    for envs in (called, plain):
        envs.set_parameters(gravity=envs.get_parameters()["gravity"] / 2)
    go_on((called, plain), 45)
    with pytest.raises(ValueError, match=r"env 0.*must be finite"):
        called.set_parameters(gravity=np.nan * called.get_parameters()["gravity"])


def test_a_call_keeps_what_the_functions_drew_and_the_monitors_files(own, tmp_path):
    def lighten(env):
        env.unwrapped.model.opt.gravity[2] = -1 - 8 * np.random.default_rng().random()
        return env

    keywords = {"env_kwargs": {"max_episode_steps": 6}, "vec_env_kwargs": {"start_method": "fork"}}
    ours = own(envring.sb3.make_vec_env("Hopper-v5", 2, 0, 0, "ours", lighten, **keywords))
    theirs = own(env_util.make_vec_env("Hopper-v5", 2, 0, 0, "theirs", vec_env_cls=vec_env.SubprocVecEnv, **keywords))
    for env, model in enumerate(ours.get_attr("model")):
        theirs.env_method("set_wrapper_attr", "model", model, indices=env)
    play_sb3(ours, theirs, 15)
    ours.set_attr(*UNKNOWN)
    assert is_threaded(ours) and ours.get_attr("label") == [UNKNOWN[1]] * 2
    for _ in range(10):
        assert_same(ours.step(np.ones((2, 3))), theirs.step(np.ones((2, 3))))
    for method in ("get_episode_rewards", "get_episode_lengths", "get_total_steps"):
        assert ours.env_method(method) == theirs.env_method(method)
    rows = [sorted(load_results(folder)["r"]) for folder in ("ours", "theirs")]
    assert rows[0] == rows[1] and len(rows[0]) == 8


def test_a_monitors_history_is_whole_when_most_of_it_is_in_a_file(own):
    envs = own(
        envring.sb3.make_vec_env(
            "CartPole-v1", 64, 0, env_kwargs={"max_episode_steps": 2}, vec_env_cls=envring.sb3.SubprocVecEnv
        )
    )
    envs.reset()
    for _ in range(200):
        envs.step(np.zeros(64, int))
    assert envs.env_method("get_episode_lengths") == [[2] * 100] * 64 and is_threaded(envs)


@pytest.mark.filterwarnings("ignore:restarted a worker")
@pytest.mark.parametrize("with_an_object", [False, True])
def test_a_new_worker_has_what_calls_changed(own, with_an_object):
    pools = ours, _ = pair(own, "CartPole-v1", on_failure="restart")
    for envs in pools:
        envs.set_attr("force_mag", [5.0, 20.0])
    if with_an_object:
        ours.set_attr(*UNKNOWN)
    kill_worker(ours)
    assert ours.step(np.ones(2, int))[3][0]
    assert ours.get_attr("force_mag") == (5.0, 20.0) and is_threaded(ours)
    assert play_gymnasium(*pools, 30)


@pytest.mark.filterwarnings("ignore:restarted a worker")
def test_a_lost_episode_is_still_ended_after_a_call(own):
    ours, _ = pair(own, "Pendulum-v1", on_failure="restart")
    kill_worker(ours)
    ours.get_attr("state"), ours.set_attr(*UNKNOWN)
    assert ours.step(np.ones((2, 1)))[3].all()


@pytest.mark.parametrize("with_an_object", [False, True])
def test_a_named_pool_keeps_what_calls_changed(own, serve, with_an_object):
    serve()
    ours, theirs = pair(own, "CartPole-v1", name="pool")
    for envs in (ours, theirs):
        envs.set_attr("force_mag", [5.0, 20.0])
    if with_an_object:
        ours.set_attr(*UNKNOWN)
    go_on((ours, theirs), 5)
    ours.close()
    again = own(envring.attach("pool"))
    assert again.get_attr("force_mag") == (5.0, 20.0) and is_threaded(again)
    assert play_gymnasium(again, theirs, 30)


def test_a_clip_goes_on_through_a_call(own, tmp_path):

    envs = envring.sb3.make_vec_env("CartPole-v1", 1, 0, vec_env_cls=envring.sb3.SubprocVecEnv)
    envs = own(envring.sb3.VecVideoRecorder(envs, "clips", lambda step: step == 0, video_length=6))
    envs.reset()
    for step in range(7):
        if step == 3:
            envs.set_attr(*UNKNOWN)
        envs.step(np.ones(1, int))
    frames = decode(next((tmp_path / "clips").iterdir()))[0]
    assert len(frames) == 7 and all(frame.std() > 1 for frame in frames)


def test_float16_actions_give_gymnasiums_numbers(own):
    ours, theirs = pair(own, "HalfCheetah-v5")
    actions = np.full((2, 6), 0.3, np.float16)
    assert_same(ours.step(actions), theirs.step(actions))
    go_on((ours, theirs), 20)


def test_only_a_pool_with_no_python_env_refuses(own):
    envs = own(envring.make_vec(PROBE_ENV, 2))
    with pytest.raises(AttributeError, match="no Python env stands behind"):
        envs.set_attr("length", 3)
    assert "libprobe_env.so  C++" in envs.explain()


@pytest.mark.parametrize("target", ["Pendulum-v1", "HalfCheetah-v5", PROBE_ENV])
def test_native_wrappers_are_in_snapshots(own, target):
    names = ("Monitor", "RecordEpisodeStatistics", "NormalizeObservation", "FrameStack", "TimeAware", "NormalizeReward")
    keywords = {"max_episode_steps": 9} | ({"obedient": False} if target == PROBE_ENV else {})
    make = functools.partial(envring.make_vec, target, 2, **keywords)
    first, second = (own(make(wrappers=[stacks.NATIVE[name] for name in names])) for _ in range(2))
    first.reset(seed=0)
    go_on([first], 13)
    snapshot = first.snapshot()
    second.restore(snapshot)
    assert first.backend == "native"
    go_on((first, second), 30)
    assert first.get_attr("episode_count") == second.get_attr("episode_count")
    with pytest.raises(ValueError, match="under NormalizeReward, TimeAware"):
        own(make()).restore(snapshot)
    other = [*(stacks.NATIVE[name] for name in names[:-1]), gym.wrappers.NormalizeReward]
    with pytest.raises(ValueError, match="gamma"):
        own(make(wrappers=other)).restore(snapshot)


def test_a_snapshot_of_a_wrapper_with_other_bounds_is_refused(own):
    first, second = (
        own(envring.make_vec("Pendulum-v1", wrappers=[functools.partial(gym.wrappers.ClipReward, min_reward=least)]))
        for least in (-1, -2)
    )
    first.reset()
    with pytest.raises(ValueError, match=r"ClipReward.*at_least"):
        second.restore(first.snapshot())


def test_the_stored_snapshot_with_wrappers_opens(own):
    names = (
        "Monitor",
        "RecordEpisodeStatistics",
        "NormalizeObservation",
        "FrameStack",
        "NormalizeReward",
        "ClipAction",
    )
    ours, theirs = (
        own(make("Pendulum-v1", 2, "sync", wrappers=[stacks.NATIVE[name] for name in names]))
        for make in (envring.make_vec, gym.make_vec)
    )
    theirs.reset(seed=0)
    last = [theirs.step(np.ones((2, 1), np.float32))[0] for _ in range(5)][-1]
    assert_same(ours.restore((ROOT / "tests/fixtures/snapshot-v1-wrapped-Pendulum-v1.bin").read_bytes()), last)
    go_on((ours, theirs), 210)


def test_wrappers_over_a_plug_in_equal_gymnasiums_over_its_results(own):
    wrapped = own(envring.make_vec(PROBE_ENV, 2, wrappers=[stacks.NATIVE["scale"]], obedient=False))
    bare = own(envring.make_vec(PROBE_ENV, 2, obedient=False))
    assert_same(wrapped.reset(seed=0), bare.reset(seed=0))
    observations, rewards, *rest = bare.step(np.zeros(2, int))
    assert_same(wrapped.step(np.zeros(2, int)), (observations, 1 - rewards * stacks.SCALE, *rest))


def test_envs_of_one_pool_may_have_different_stacks(own):
    env_fns = [functools.partial(stacks.make, "Hopper-v5", names) for names in (["Bonus"], [], [], ["ClipAction"])]
    env_fns[3] = functools.partial(stacks.make, "Hopper-v5", ["NormalizeReward"])
    ours = own(envring.AsyncVectorEnv(env_fns))
    assert play_gymnasium(ours, own(gym.vector.SyncVectorEnv(env_fns)), 20)
    text = ours.explain()
    assert (
        "Env 0, from the outermost layer:\n  Bonus              Python: the wrapper Bonus has no native layer" in text
    )
    assert "Envs 1-2, from the outermost layer:\n  TimeLimit          C++" in text and text.count("Python:") == 1
    assert "IN PYTHON BECAUSE" in (table := envring_command("ps")[0]) and "Bonus has no native layer" in table
    assert ours.get_parameters()["gravity"].tolist() == [[0, 0, -9.81]] * 4


def test_what_needs_the_envs_in_the_trainer_names_the_serial_class(own):
    envs = own(envring.sb3.make_vec_env("CartPole-v1", vec_env_cls=envring.sb3.SubprocVecEnv))
    assert not hasattr(envs, "envs")
    for reach in (lambda: envs.envs, lambda: copy.deepcopy(envs)):
        with pytest.raises((AttributeError, TypeError), match="vec_env_cls=DummyVecEnv"):
            reach()


@pytest.mark.parametrize(
    "change", [lambda envs: None, lambda envs: envs.call("set_state", np.full(9, -0.1), np.zeros(9))]
)
def test_a_worker_of_native_layers_shows_contact_forces_that_its_steps_left_out(own, change):
    pools = [
        own(make("HalfCheetah-v5", 3, "sync", wrappers=[gym.wrappers.ClipAction]))
        for make in (envring.make_vec, gym.make_vec)
    ]
    for steps in (0, 20):
        play_gymnasium(*pools, steps)
        for envs in pools if steps else ():
            change(envs)
        ours, theirs = ([data.cfrc_ext for data in envs.get_attr("data")] for envs in pools)
        assert_same(ours, theirs)
        assert np.any(theirs) == (steps > 0)


@pytest.mark.filterwarnings("ignore:restarted a worker")
@pytest.mark.parametrize("wrappers", [[], [gym.wrappers.ClipAction]])
def test_the_later_of_a_parameter_and_an_attribute_wins(own, wrappers):
    envs, fresh = (own(envring.make_vec("Pendulum-v1", wrappers=wrappers, on_failure="restart")) for _ in range(2))
    envs.set_parameters(g=3)
    envs.set_attr("g", 7.0)
    envs.set_attr("_max_episode_steps", 4)
    envs.reset()
    assert envs.get_attr("g") == (7,) and is_threaded(envs) == (not wrappers)
    fresh.restore(envs.snapshot())
    kill_worker(envs)
    for pool in (envs, fresh):
        assert pool.get_attr("g") == (7,) and pool.get_attr("_max_episode_steps") == (4,)


def test_frames_show_the_attributes_that_were_set(own):
    pools = [own(make("CartPole-v1", 2, "sync", render_mode="rgb_array")) for make in (envring.make_vec, gym.make_vec)]
    for envs in pools:
        envs.reset(seed=0)
        envs.set_attr("length", [1.0, 0.5])
    assert_same(*(envs.render() for envs in pools))


@pytest.mark.parametrize(
    ("env_id", "names"), [("Reacher-v5", ["goal"]), ("Pusher-v5", ["goal_pos", "cylinder_pos", "init_qpos"])]
)
def test_what_a_reset_leaves_on_the_env_can_be_read(own, env_id, names):
    ours, theirs = pair(own, env_id)
    for change in (("level", 1), UNKNOWN):
        ours.set_attr(*change)
        for name in names:
            assert_same(ours.get_attr(name), theirs.get_attr(name))


class Counting:
    """Counts the calls of Python functions in a worker, from when it arrives there as a value of set_attr()."""

    def __reduce__(self):
        return _count_calls, ()


def _count_calls():
    counts = [0]
    sys.setprofile(lambda _frame, event, _: event == "call" and counts.__setitem__(0, counts[0] + 1))
    return counts


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Hopper-v5", "Taxi-v4"])
@pytest.mark.parametrize("dtype", [None, np.int32])
def test_an_env_that_is_left_alone_runs_no_python_again(own, env_id, dtype):
    envs = own(envring.sb3.make_vec_env(env_id, 1, 0, vec_env_cls=envring.sb3.SubprocVecEnv))
    actions = np.zeros(
        (1, *envs.action_space.shape), envs.action_space.dtype if env_id == "Hopper-v5" else dtype or int
    )

    def calls_in(steps):
        (before,) = envs.get_attr("counts")[0]
        for _ in range(steps):
            envs.step(actions)
        return envs.get_attr("counts")[0][0] - before

    envs.reset()
    envs.set_attr("counts", Counting())
    calls_in(1500)
    assert calls_in(4500) < 1.1 * calls_in(1500)


GAPS = st.lists(st.tuples(st.integers(0, 40), st.sampled_from(["read", "set", "odd action", "reset", "snapshot"])))


@pytest.mark.parametrize(
    "env_id", ["CartPole-v1", "Acrobot-v1", "MountainCarContinuous-v0", "Pusher-v5", "Ant-v5", "Taxi-v4"]
)
@pytest.mark.parametrize("from_an_id", [True, False])
@settings(max_examples=soak_count(60))
@given(program=GAPS)
def test_the_objects_are_gymnasiums_whenever_they_are_looked_at(env_id, from_an_id, program):
    keywords = {"max_episode_steps": 11}
    make = functools.partial(env_util.make_vec_env, env_id, 2, 0, env_kwargs=keywords)
    target = env_id if from_an_id else functools.partial(gym.make, env_id)
    forked = {"vec_env_cls": envring.sb3.SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    with (
        closing(envring.sb3.make_vec_env(target, 2, 0, env_kwargs=keywords, **forked)) as ours,
        closing(make()) as theirs,
    ):
        pools, rng = (ours, theirs), np.random.default_rng(0)
        assert_same(ours.reset(), theirs.reset())
        for gap, event in [*program[:8], (25, "read")]:
            for _ in range(gap):
                actions = random_actions(gym.vector.utils.batch_space(ours.action_space, 2), rng)
                assert_same(*(envs.step(actions)[0] for envs in pools))
            if event == "odd action":
                actions = np.ones((2, *ours.action_space.shape), np.float16 if ours.action_space.shape else np.uint8)
                assert_same(*(envs.step(actions)[0] for envs in pools))
            elif event == "reset":
                assert_same(*((envs.seed(gap), envs.reset()) for envs in pools))
            elif event == "set":
                for envs in pools:
                    envs.env_method("set_wrapper_attr", "_max_episode_steps", 30 + gap, indices=1)
            elif event == "snapshot":
                ours.snapshot()
            else:
                for name in ("_elapsed_steps", "np_random_seed", "rewards", "episode_returns", "total_steps"):
                    assert ours.get_attr(name) == theirs.get_attr(name), name
                assert_same(*([stream.bit_generator.state for stream in envs.get_attr("np_random")] for envs in pools))
                if theirs.has_attr("data"):
                    for name in ("cfrc_ext", "efc_force", "qacc", "xpos"):
                        assert_same(*([getattr(data, name) for data in envs.get_attr("data")] for envs in pools))


def test_each_env_from_an_id_has_its_own_action_space(own):
    ours, theirs = (
        own(make("Pendulum-v1", 3, 5, 2, vec_env_cls=vec_env.SubprocVecEnv))
        for make in (envring.sb3.make_vec_env, env_util.make_vec_env)
    )
    for _ in range(2):  # the second time, the envs have objects
        assert_same(*([space.sample() for space in envs.get_attr("action_space")] for envs in (ours, theirs)))
        assert ours.get_attr("g") == [10] * 3


def test_a_monitor_has_every_reward_of_a_long_episode(own):
    envs = own(envring.sb3.make_vec_env("CliffWalking-v1", 1, vec_env_cls=envring.sb3.SubprocVecEnv))
    envs.reset()
    for _ in range(17_000):
        envs.step(np.zeros(1, int))
    assert envs.get_attr("rewards") == [[-1.0] * 17_000]


def test_envs_get_objects_though_their_models_file_is_gone(own, tmp_path):
    path = shutil.copy(Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml", tmp_path)
    pools = ours, theirs = [
        own(make("Hopper-v5", 2, "async", xml_file=path)) for make in (envring.make_vec, gym.make_vec)
    ]
    Path(path).unlink()
    play_gymnasium(ours, theirs, 5)
    assert ours.get_attr("dt") == theirs.get_attr("dt")
    go_on(pools, 20)


def test_an_error_of_mujocos_is_the_envs_and_no_crash(own, tmp_path):
    text = (Path(gym.__file__).parent / "envs/mujoco/assets/hopper.xml").read_text()
    (tmp_path / "small.xml").write_text(text.replace("<worldbody>", '<size memory="6K"/><worldbody>'))
    envs = own(envring.make_vec("Hopper-v5", 2, xml_file=str(tmp_path / "small.xml"), terminate_when_unhealthy=False))
    envs.reset(seed=0)
    for looks in (False, True):
        with pytest.raises(Exception, match="stack overflow"):
            for _ in range(500):
                envs.step(np.ones((2, 3)))
                assert not looks or envs.get_attr("dt")
        envs.reset(seed=0)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.ClipAction])
def test_a_change_by_the_envs_own_thread_is_seen(own, tmp_path, wrap):
    def make():
        env = gym.make("Pendulum-v1")

        def follow():
            wait_until(Path("harder").exists, 60)
            env.unwrapped.g = 20.0
            Path(f"done-{os.getpid()}").touch()

        threading.Thread(target=follow, daemon=True).start()
        return wrap(env)

    ours = own(envring.sb3.SubprocVecEnv([make] * 2, "fork"))
    theirs = own(vec_env.DummyVecEnv([lambda: wrap(gym.make("Pendulum-v1"))] * 2))
    assert_same(*((envs.seed(0), envs.reset(), envs.step(np.ones((2, 1)))[0]) for envs in (ours, theirs)))
    (tmp_path / "harder").touch()
    wait_until(lambda: len(list(tmp_path.glob("done-*"))) == 2)
    theirs.env_method("set_wrapper_attr", "g", 20.0)
    assert_same(*(envs.step(np.ones((2, 1)))[0] for envs in (ours, theirs)))


def test_a_call_that_changes_the_observations_size_leaves_the_env_at_home(own):
    envs = own(envring.sb3.make_vec_env("Hopper-v5", 2, vec_env_cls=envring.sb3.SubprocVecEnv))
    envs.reset()
    envs.env_method("set_wrapper_attr", "_exclude_current_positions_from_observation", False)
    assert {envs.step(np.zeros((2, 3)))[0].shape for _ in range(10)} == {(2, 12)}
    assert "holds the GIL for part of each step, since its spaces" in envs.explain()


def test_mountain_cars_state_is_an_array_after_a_reset_and_then_a_tuple(own):
    ours, theirs = own(envring.make_vec("MountainCar-v0", 2)), own(gym.make_vec("MountainCar-v0", 2, "sync"))
    for steps in (0, 1):
        play_gymnasium(ours, theirs, steps)
        assert_same(ours.get_attr("state"), theirs.get_attr("state"))

"""Snapshots of simulators that hide state, of changes that calls have made, and of the serial classes."""

import functools
import pickle

import envring
import envring.sb3
import games
import gymnasium as gym
import numpy as np
import pytest
import stacks
from compare import assert_continues, assert_same, play
from envring import _client
from helpers import ROOT, slow, soak_count
from hypothesis import given, settings
from hypothesis import strategies as st

MAKERS = {
    "lander": functools.partial(gym.make, "LunarLander-v3", enable_wind=True),
    "lander with exhaust": functools.partial(gym.make, "LunarLanderContinuous-v3", render_mode="rgb_array"),
    "walker": functools.partial(gym.make, "BipedalWalker-v3", max_episode_steps=70),
    "hardcore": functools.partial(gym.make, "BipedalWalkerHardcore-v3", max_episode_steps=70),
    "blackjack": functools.partial(gym.make, "Blackjack-v1"),
    "fickle taxi": functools.partial(gym.make, "Taxi-v4", fickle_passenger=True, max_episode_steps=40),
    "lake": functools.partial(gym.make, "FrozenLake-v1"),
    "hopper": functools.partial(stacks.make, "Hopper-v5", ["Monitor", "NormalizeObservation", "ClipAction"]),
    "sticky": lambda: games.game("breakout", repeat_action_probability=0.7, frameskip=(1, 4), obs_type="grayscale"),
    **{name: lambda pipe=pipe: pipe(games.game("breakout")) for name, pipe in games.PIPELINES.items()},
}
QUICK = ("lander", "walker", "blackjack", "fickle taxi", "lake", "hopper", "sticky", "sb3")
HOSTS = {
    "workers": envring.AsyncVectorEnv,
    "python": functools.partial(envring.AsyncVectorEnv, backend="python", workers=1),
    "serial": envring.SyncVectorEnv,
    "serial python": functools.partial(envring.SyncVectorEnv, backend="python"),
}


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        (name, *hosts) if name in QUICK and row % 2 == column else slow(name, *hosts)
        for row, name in enumerate(MAKERS)
        for column, hosts in enumerate([("workers", "serial python"), ("serial", "workers"), ("python", "serial")])
    ],
)
def test_known_layers_go_on_in_any_host_with_no_pickle(own, name, source, target):
    first, second = (own(HOSTS[host]([MAKERS[name]] * 2)) for host in (source, target))
    first.reset(seed=3)
    for steps in (290, 1, 47):
        assert_continues(first, second, play(first, steps)[0][-1][0], 75)
        first, second = second, first


@pytest.mark.parametrize("steps", [0, 1, 128, 129, 300])
def test_an_atari_game_shows_the_same_screen_and_repeats_the_same_action(own, steps):
    make = functools.partial(games.game, "pong", repeat_action_probability=0.9, render_mode="rgb_array")
    first, second = (own(envring.SyncVectorEnv([make])) for _ in range(2))
    first.reset(seed=1)
    second.reset(seed=2)
    play(second, 77)
    play(first, steps)
    second.restore(first.snapshot())
    assert_same(second.render(), first.render())
    assert_same(play(second, 90), play(first, 90))
    assert_same(second.get_attr("ale")[0].getRAM(), first.get_attr("ale")[0].getRAM())


def test_frames_age_a_landers_exhaust_in_a_snapshot_too(own):
    first, second = (own(envring.AsyncVectorEnv([MAKERS["lander with exhaust"]])) for _ in range(2))
    first.reset(seed=0)
    for _ in range(12):
        play(first, 3)
        first.render()
    second.restore(first.snapshot())
    assert_same(second.render(), first.render())
    assert_same(play(second, 200), play(first, 200))


def test_what_a_box2d_env_keeps_of_an_endless_episode_is_bounded(own):
    envs = own(envring.SyncVectorEnv([lambda: gym.make("LunarLander-v3").unwrapped]))
    envs.reset(seed=0)
    for _ in range(2**15 + 1):
        envs.envs[0].step(0)
    with pytest.raises(envring.Error, match=r"LunarLander.world.*over 32,768 steps"):
        envs.snapshot()
    envs.reset()
    assert len(envs.snapshot()) < 3000


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize(
    ("env_id", "name", "value"),
    [
        ("CartPole-v1", "force_mag", 3.0),
        ("CartPole-v1", "kinematics_integrator", "semi-implicit"),
        ("Hopper-v5", "_healthy_z_range", (1.1, 1.3)),
        ("Hopper-v5", "stage", {"names": ("é", 2**70), "seen": {1, 2}}),
        ("LunarLander-v3", "gravity", -3.0),
    ],
)
def test_what_a_call_has_changed_is_part_of_the_state(own, backend, env_id, name, value):
    first, second = own(envring.make_vec(env_id, 2, backend=backend)), own(envring.make_vec(env_id, 2))
    first.reset(seed=0)
    start, before = first.snapshot(), play(first, 120)
    first.set_attr(name, [value, value])
    assert_continues(first, second, play(first, 3)[0][-1][0], 120)
    assert second.get_attr(name) == (value, value) and second.backend == "native"
    for envs in (first, second):
        envs.restore(start)
        assert_same(play(envs, 120), before)
        assert envs.call("has_wrapper_attr", "stage") == (False, False)


def test_a_refused_snapshot_leaves_no_edit_behind(own):
    first = own(envring.make_vec("Hopper-v5", 2, frame_skip=3))
    ours, untouched = (own(envring.make_vec("Hopper-v5", 2)) for _ in range(2))
    for envs, weight in ((first, 5.0), (ours, 0.5), (untouched, 0.5)):
        envs.reset(seed=0)
        envs.set_attr("_ctrl_cost_weight", weight)
        play(envs, 4)
    with pytest.raises(ValueError, match="frame_skip=3"):
        ours.restore(first.snapshot())
    assert_same(play(ours, 50), play(untouched, 50))


def test_writes_to_mujocos_model_and_data_travel_with_no_pickle(own):
    first, second = own(envring.SyncVectorEnv([lambda: gym.make("Hopper-v5")])), own(envring.make_vec("Hopper-v5"))
    first.reset(seed=0)
    core = first.envs[0].unwrapped
    core.model.dof_damping[3], core.model.body_mass[2], core.model.opt.iterations = 9, 1, 3
    core.data.xfrc_applied[1, 0] = 20
    assert_continues(first, second, play(first, 3)[0][-1][0], 100)


@pytest.mark.parametrize("backend", ["native", "python"])
def test_a_snapshot_of_another_mujoco_model_is_refused(own, backend):
    def stiffer():
        env = gym.make("Hopper-v5")
        env.unwrapped.model.dof_damping[3] = 2
        return env

    first = own(envring.AsyncVectorEnv([stiffer], backend=backend))
    first.reset()
    own(envring.AsyncVectorEnv([stiffer])).restore(first.snapshot())
    for other in (envring.make_vec("Hopper-v5"), envring.make_vec("Hopper-v5", backend="python", width=64)):
        with pytest.raises(ValueError, match="another MuJoCo model"):
            own(other).restore(first.snapshot())


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (MAKERS["sticky"], lambda: games.game("pong"), "AtariEnv breakout.*AtariEnv pong"),
        (
            MAKERS["sticky"],
            lambda: games.game("breakout", frameskip=(1, 4), obs_type="grayscale"),
            "repeat_action_probability",
        ),
        (MAKERS["lander"], lambda: gym.make("LunarLander-v3"), "enable_wind=True"),
        (MAKERS["fickle taxi"], lambda: gym.make("Taxi-v4"), "fickle"),
    ],
)
def test_so_is_one_of_another_game(own, first, second, cause):
    first, second = (own(envring.SyncVectorEnv([make])) for make in (first, second))
    first.reset()
    with pytest.raises(ValueError, match=cause):
        second.restore(first.snapshot())


def test_sb3s_two_classes_open_each_others(own):
    first, second = (
        own(envring.sb3.make_vec_env("Blackjack-v1", 3, seed=0, vec_env_cls=cls))
        for cls in (envring.sb3.DummyVecEnv, envring.sb3.SubprocVecEnv)
    )
    with pytest.raises(envring.Error, match=r"reset\(\) before"):
        first.snapshot()
    seen = first.reset()
    for _ in range(20):
        assert_same(second.restore(first.snapshot()), seen)
        assert_same(first.restore(second.snapshot()), seen)
        seen = first.step(np.ones(3, int))[0]
        assert_same(second.step(np.ones(3, int))[0], seen)
    for seed in (None, 77):
        fresh = own(envring.sb3.make_vec_env("Blackjack-v1", 3, seed=0, vec_env_cls=envring.sb3.SubprocVecEnv))
        if seed:
            first.seed(seed)
        fresh.restore(first.snapshot())
        assert_same(fresh.reset(), first.reset())


@pytest.mark.parametrize("name", ["lander", "walker", "blackjack", "sticky", "hopper"])
def test_version_2_opens(own, name):
    """Each fixture is of one env, after reset(seed=7), set_attr("stage", 2) and play(envs, 190)."""
    ours, theirs = own(envring.AsyncVectorEnv([MAKERS[name]])), own(gym.vector.SyncVectorEnv([MAKERS[name]]))
    theirs.reset(seed=7)
    got = [ours.restore((ROOT / f"tests/fixtures/snapshot-v2-{name}.bin").read_bytes())]
    expected = [play(theirs, 190)[0][-1][0]]
    for envs, seen in ((ours, got), (theirs, expected)):
        seen += [result[0] for result in play(envs, 20)[0]]
    np.testing.assert_allclose(got, expected, rtol=0, atol=1e-3 * (name == "hopper"))  # by MuJoCo's version
    assert ours.get_attr("stage") == (2,)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list | tuple):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value))[
            : 14 if len(path) > 3 else 99
        ]:
            yield from places_in(item, (*path, key))


def replaced(value, path, new):
    if not path:
        return new(value)
    if isinstance(value, dict):
        return {**value, path[0]: replaced(value[path[0]], path[1:], new)}
    return type(value)(replaced(item, path[1:], new) if place == path[0] else item for place, item in enumerate(value))


def scrambled(value, seed):
    rng = np.random.default_rng(seed)
    if isinstance(value, bytes) and value:
        return value[: (cut := rng.integers(len(value)))] + rng.bytes(4) + value[cut + 4 * (seed % 4 > 0) :]
    if isinstance(value, np.ndarray):
        return rng.permutation(value.ravel())[seed % 2 :]
    return (
        value[:-1]
        if isinstance(value, list | tuple)
        else dict(list(value.items())[1:])
        if isinstance(value, dict)
        else seed
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["lander", "walker", "blackjack", "fickle taxi", "hopper"])
def test_any_content_is_refused_or_loaded_and_nothing_is_unpickled(own, name, monkeypatch):
    envs = own(envring.SyncVectorEnv([MAKERS[name]]))
    envs.reset(seed=0)
    envs.set_attr("stage", 2)
    play(envs, 8)
    good = envs.snapshot()
    content = _client.open_snapshot(good, False)
    monkeypatch.setattr(pickle, "Unpickler", None)
    others = st.sampled_from([None, -1, 2**62, 1e300, "env", b"", [], {}, (), ("absent",), ("int", 3), np.zeros(3)])
    changes = others.map(lambda other: lambda _: other) | st.integers(0, 9999).map(
        lambda seed: functools.partial(scrambled, seed=seed)
    )

    @settings(max_examples=soak_count(3000))
    @given(st.sampled_from(list(places_in(content))[1:]), changes)
    def check(path, change):
        envs.restore(good)
        assert envs.snapshot() == good
        try:
            envs.restore(_client.pack_snapshot(replaced(content, path, change), 0))
        except ValueError:
            assert envs.snapshot() == good

    envs.restore(good)
    good = envs.snapshot()
    check()

"""Native Atari layers against ale-py's env, and SB3's and Gymnasium's wrappers."""

import contextlib
import functools
import logging
import os

import ale_py
import cv2
import envring
import envring.sb3
import games
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, play_sb3
from envring._stack import shrink
from gymnasium import wrappers as w
from helpers import Ballast, memory_limit
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common import atari_wrappers, env_util, vec_env

EVERY_GAME = os.environ.get("ENVRING_SOAK") == "full"
# These load only with two or four players.
MULTIPLAYER = ("combat", "joust", "maze_craze", "warlords")
# Carnival has 214 rows and Air Raid 250, in PAL's palette.
GAMES = sorted(set(ale_py.roms.get_all_rom_ids()) - set(MULTIPLAYER)) if EVERY_GAME else ["breakout", "air_raid"]


@contextlib.contextmanager
def serial_pair(make, backend="native"):
    with (
        contextlib.closing(envring.SyncVectorEnv([make])) as ours,
        contextlib.closing(gym.vector.SyncVectorEnv([make])) as theirs,
    ):
        yield ours, theirs
        assert f'The backend is "{backend}"' in ours.explain()


@pytest.mark.parametrize("pipeline", games.PIPELINES)
@pytest.mark.parametrize("name", GAMES)
def test_a_game_is_equal_over_whole_episodes(name, pipeline):
    """The limit ends an episode inside a skip."""

    def make():
        return games.PIPELINES[pipeline](games.game(name, max_num_frames_per_episode=4001 if EVERY_GAME else 901))

    try:
        make()
    except AssertionError:  # SB3's wrappers refuse a game that lacks NOOP, or has FIRE in another place
        assert EVERY_GAME and pipeline != "gymnasium"
        return
    with serial_pair(make) as pair:
        assert play_gymnasium(*pair, 1100 if EVERY_GAME else 260) > 0


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("ALE/Pong-v5", {"obs_type": "ram", "full_action_space": True}),
        ("ALE/Breakout-v5", {"obs_type": "grayscale", "mode": 8, "difficulty": 1}),
        ("ALE/Seaquest-v5", {"continuous": True, "continuous_action_threshold": 0.3}),
        ("ALE/Breakout-v5", {"sound_obs": True}),
        ("Breakout-v0", {"render_mode": "rgb_array"}),
    ],
)
def test_every_id_form_and_kwarg_is_native_and_equal(env_id, kwargs):
    with serial_pair(functools.partial(gym.make, env_id, max_num_frames_per_episode=150, **kwargs)) as pair:
        assert play_gymnasium(*pair, 70) > 0


@pytest.mark.parametrize(
    ("wrap", "backend"),
    [
        (lambda env: w.AtariPreprocessing(env, 3, 3, (70, 90), True, False, False, True), "native"),
        (lambda env: w.AtariPreprocessing(env, 0, 1, grayscale_newaxis=True), "native"),
        (lambda env: atari_wrappers.AtariWrapper(env, 5, 2, 50, False, False, 0.25), "native"),
        (lambda env: w.ResizeObservation(w.GrayscaleObservation(env), (64, 96)), "native"),
        (lambda env: w.GrayscaleObservation(w.ResizeObservation(env, (96, 64)), True), "native"),
        (lambda env: w.ResizeObservation(env, (105, 80)), "python"),
        (lambda env: games.as_sb3(games.Meddler(env)), "python"),
        (lambda env: games.as_gymnasium(games.Meddler(env)), "python"),
        (lambda env: atari_wrappers.WarpFrame(games.Meddler(atari_wrappers.MaxAndSkipEnv(env))), "python"),
    ],
)
def test_other_arguments_and_users_wrappers_are_equal(wrap, backend):
    with serial_pair(lambda: wrap(games.game("breakout", max_num_frames_per_episode=203)), backend) as pair:
        play_gymnasium(*pair, 80)


@pytest.mark.skipif(gym.__version__ == "1.1.0", reason="its own wrapper does not fit its space")
def test_a_resize_keeps_a_single_channel():
    with serial_pair(lambda: w.ResizeObservation(w.GrayscaleObservation(games.game("pong"), True), (64, 96))) as pair:
        play_gymnasium(*pair, 20)


def test_a_new_palette_is_noticed():
    with serial_pair(lambda: games.game("breakout")) as pair:
        play_gymnasium(*pair, 5)
        for envs in pair:
            envs.envs[0].unwrapped.ale.setString("palette", "z26")
        play_gymnasium(*pair, 5)


def test_make_atari_env_equals_sb3s_in_results_calls_and_frames(own):
    arguments = ("BreakoutNoFrameskip-v4", 3, 5)
    ours = own(envring.sb3.make_atari_env(*arguments, vec_env_cls=envring.sb3.SubprocVecEnv))
    theirs = own(
        env_util.make_atari_env(*arguments, vec_env_cls=vec_env.SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    )
    assert ours.backend == "native"
    assert play_sb3(ours, theirs, 200) > 10
    for ask in (
        lambda envs: envs.get_attr("_obs_buffer"),
        lambda envs: envs.get_images(),
        lambda envs: envs.env_method("set_wrapper_attr", "_skip", 3),
        lambda envs: envs.step(np.array([1, 2, 3])),
        lambda envs: envs.get_attr("total_steps"),
    ):
        assert_same(ask(ours), ask(theirs))
    ours.restore(ours.snapshot())
    assert_same(*(envs.step(np.array([1, 2, 3])) for envs in (ours, theirs)))
    assert ours.get_parameters() == {}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_replaced_worker_goes_on_with_the_emulators_sticky_actions(own):
    env_fns = [functools.partial(gym.make, "ale_py:ALE/Breakout-v5", max_episode_steps=30)]
    ours = own(envring.AsyncVectorEnv(env_fns, max_worker_memory=(limit := memory_limit())))
    ours.set_attr("ballast", Ballast(limit))
    assert play_gymnasium(ours, own(gym.vector.SyncVectorEnv(env_fns)), 80) == 2
    assert ours.stats()["workers"][0]["restarts"] > 0


def test_make_vec_says_once_that_it_is_not_atari_vector_env(own, caplog):
    with caplog.at_level(logging.WARNING, "envring"):
        own(envring.make_vec("ALE/Tetris-v5", vectorization_mode="async"))
        assert not caplog.records
        for _ in range(2):
            own(envring.make_vec("ALE/Tetris-v5"))
    assert ["AtariVectorEnv" in record.message for record in caplog.records] == [True]


def test_a_release_that_differs_stays_in_python(own, monkeypatch):
    monkeypatch.setattr("envring._envs.families.atari.wrappers._resizes_alike", {})
    resize = cv2.resize
    monkeypatch.setattr(cv2, "resize", lambda image, size, interpolation: resize(image, size))
    with serial_pair(lambda: games.as_sb3(games.game("pong")), "python") as pair:
        play_gymnasium(*pair, 5)
        assert "the installed OpenCV and the native layer resize differently" in pair[0].explain()


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.data(), st.sampled_from([(1, 1), (3, 3), (3, 1)]), st.integers(0, 2**32))
def test_both_versions_of_the_resize_equal_opencvs(data, channels, seed):
    before = data.draw(st.tuples(st.integers(3, 250), st.integers(3, 170)))
    shapes = st.tuples(*(st.integers(1, length) for length in before))
    after = data.draw(shapes.filter(lambda shape: before[0] % shape[0] or before[1] % shape[1]))
    rng = np.random.default_rng(seed)
    # Some rows repeat, in one image or in both.
    pair = [rng.integers(0, 256, (3, before[1], channels[0]), np.uint8)[rng.integers(3, size=before[0])] for _ in "ab"]
    brightest = np.maximum(*pair)
    source = cv2.cvtColor(brightest, cv2.COLOR_RGB2GRAY) if channels == (3, 1) else brightest
    expected = cv2.resize(source, after[::-1], interpolation=cv2.INTER_AREA).reshape(*after, channels[1])
    for wide in (False, True):
        assert_same(shrink(*pair, expected.shape, wide), expected)


class EveryColour(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (256, 256, 3), np.uint8)
    action_space = gym.spaces.Discrete(256)

    def reset(self, *, seed=None, options=None):
        return self.step(0)[0], {}

    def step(self, red):
        return np.dstack([np.full((256, 256), red), *np.indices((256, 256))]).astype(np.uint8), 0.0, False, False, {}


def test_every_colour_gets_gymnasiums_grey():
    with serial_pair(lambda: w.GrayscaleObservation(EveryColour()), "python") as pair:
        assert "GrayscaleObservation  C++" in pair[0].explain()
        for envs in pair:
            envs.reset()
        for red in range(256):
            assert_same(*(envs.step(np.array([red]))[0] for envs in pair))

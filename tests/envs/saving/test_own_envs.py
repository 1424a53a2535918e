"""Snapshots of the envs and wrappers that users write."""

import functools
import multiprocessing
import sys
import threading

import envring
import games
import gymnasium as gym
import idioms
import numpy as np
import own_envs
import pytest
from compare import assert_continues, assert_same, play
from helpers import PROBE_ENV, ROOT, run_script, slow

MAKERS = {
    "wanderer": own_envs.Wanderer,
    "idioms": idioms.Idioms,
    "lambda": lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda _: own_envs.NOISE.random()),
    "speller": own_envs.Speller,
    "rough": lambda: own_envs.Rough(gym.make("Hopper-v5")),
    "sprinter": own_envs.Sprinter,
    "raw": own_envs.Raw,
    "thrifty": own_envs.Thrifty,
    "gusty": lambda: own_envs.Gusty(gym.make("LunarLander-v3", enable_wind=True)),
    "remote": own_envs.SavingRemote,
    "link": functools.partial(own_envs.Remote, own_envs.SavingLink),
    "tour": own_envs.Tour,
    "atari": lambda: gym.wrappers.StickyAction(games.as_sb3(games.game("pong", repeat_action_probability=0.3)), 0.2),
    "car": lambda: gym.make("CarRacing-v3", domain_randomize=True, max_episode_steps=40),
}


@pytest.mark.parametrize("name", [slow(name) if name in ("car", "atari") else name for name in MAKERS])
def test_an_env_goes_on_in_other_processes(own, name):
    first, second = (own(envring.AsyncVectorEnv([MAKERS[name]] * 2)) for _ in range(2))
    first.reset(seed=3)
    for steps in (90, 1):
        seen = play(first, steps)[0][-1][0]
        with pytest.raises(ValueError, match="allow_pickle"):
            second.restore(first.snapshot())
        assert_continues(first, second, seen, 60, allow_pickle=True)
        first, second = second, first


@pytest.mark.parametrize("name", ["wanderer", "speller", "rough", "gusty", "link"])
def test_a_serial_env_goes_back_and_moves_to_a_worker(own, name):
    envs, other = own(envring.SyncVectorEnv([MAKERS[name]])), own(envring.AsyncVectorEnv([MAKERS[name]]))
    envs.reset(seed=3)
    seen = play(envs, 20)[0][-1][0]
    snapshot, expected = envs.snapshot(), play(envs, 100)
    for target in (envs, other, envs):
        assert_same(target.restore(snapshot, allow_pickle=True), seen)
        assert_same(play(target, 100), expected)
    assert not own_envs.START.any()


def test_a_wrapper_over_a_plug_in_does(own):
    first, second = (own(envring.make_vec(PROBE_ENV, wrappers=[own_envs.Gusty], obedient=False)) for _ in range(2))
    first.reset(seed=3)
    assert_continues(first, second, play(first, 5)[0][-1][0], 60, allow_pickle=True)


def test_what_an_env_shares_with_its_trainer_stays_shared(own):
    settings, level, captured = {"wind": 0.1}, multiprocessing.Value("i", 1), [1]
    alias = captured

    def make():
        env = own_envs.Wanderer(settings=settings)
        env.shared_level, env.peek = level, lambda: captured
        return env

    envs = own(envring.SyncVectorEnv([make]))
    envs.envs[0].holder = envs
    envs.reset()
    settings["wind"], level.value = 0.5, 2
    snapshot = envs.snapshot()
    settings["wind"], level.value = 0.9, 3
    captured.append(2)
    envs.restore(snapshot, allow_pickle=True)
    assert (settings, level.value) == ({"wind": 0.5}, 2) and envs.envs[0].peek() is alias and alias == [1]
    assert envs.envs[0].settings is settings and envs.envs[0].holder is envs


def test_a_native_pool_takes_a_snapshot_with_a_users_object(own):
    first, second = (own(envring.make_vec("Hopper-v5", 2)) for _ in range(2))
    first.reset(seed=0)
    first.set_attr("level", own_envs.Level.HARD)
    assert_continues(first, second, play(first, 9)[0][-1][0], 60, allow_pickle=True)
    assert second.get_attr("level") == (own_envs.Level.HARD,) * 2


def holding(make):
    env = own_envs.Speller()
    env.parts = {"odd": [make()]}
    return env


@pytest.mark.parametrize(
    ("make", "attribute"),
    [
        (own_envs.Remote, r"Remote\.link\.ours"),
        (lambda: holding(threading.Lock), r"Speller\.parts\['odd'\]"),
        (lambda: holding(lambda: multiprocessing.Pipe()[0]), r"Speller\.parts\['odd'\]"),
        (lambda: holding(lambda: (step for step in range(9))), r"Speller\.parts\['odd'\]"),
        (lambda: holding(lambda: open(__file__)), r"Speller\.parts\['odd'\]"),  # noqa: SIM115
        (lambda: own_envs.Shover(gym.make("LunarLander-v3")), r"LunarLander\.world"),
        slow(lambda: gym.make("pybullet_envs_gymnasium:HopperBulletEnv-v0"), r"HopperBulletEnv.*"),
    ],
)
@pytest.mark.parametrize("cls", [envring.AsyncVectorEnv, envring.SyncVectorEnv])
def test_what_cannot_be_saved_is_named_with_the_way_out(own, cls, make, attribute):
    envs = own(cls([make]))
    envs.reset()
    play(envs, 3)
    with pytest.raises(envring.Error, match=rf"env 0: {attribute} cannot be saved.*envring_save\(\).*envring_load"):
        envs.snapshot()
    play(envs, 3)


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        (own_envs.Raw, lambda: own_envs.Raw("0.11"), "another MuJoCo model"),
        (own_envs.Wanderer, own_envs.Raw, "Wanderer.*Raw"),
        (
            lambda: own_envs.Rough(gym.make("Hopper-v5", frame_skip=3)),
            lambda: own_envs.Rough(gym.make("Hopper-v5")),
            "frame_skip=3",
        ),
    ],
)
def test_a_snapshot_of_another_env_is_refused_and_changes_nothing(own, source, target, cause):
    first, ours, untouched = (own(envring.AsyncVectorEnv([make])) for make in (source, target, target))
    for envs in (first, ours, untouched):
        envs.reset(seed=0)
        play(envs, 5)
    with pytest.raises(ValueError, match=cause):
        ours.restore(first.snapshot(), allow_pickle=True)
    assert_same(play(ours, 30), play(untouched, 30))


SCRIPT = """
import enum, sys, pathlib, envring, gymnasium as gym, numpy as np

class Level(enum.Enum):
    EASY, HARD = 1, 2

def twice(number):
    return 2 * number

def make():
    class Gift:
        size = 3

    class Own(gym.Wrapper):
        level, scale, gift = Level.EASY, abs, None

        def step(self, action):
            observation, _, *rest = self.env.step(action)
            bonus = self.gift.size * isinstance(self.gift, Gift) if self.gift else 0
            self.gift = Gift()
            return observation, self.scale(10 * (self.level is Level.HARD) + bonus), *rest

    return Own(gym.make("CartPole-v1"))

if __name__ == "__main__":
    file = pathlib.Path("saved")
    envs = {envs}
    if file.exists():
        envs.restore(file.read_bytes(), allow_pickle=True)
    else:
        envs.reset(seed=0)
        envs.set_attr("level", Level.HARD)
        envs.set_attr("scale", twice)
        envs.step(np.ones(1, int))
        file.write_bytes(envs.snapshot())
    print(envs.step(np.ones(1, int))[1][0])
"""


def test_the_scripts_classes_and_functions_are_those_of_the_new_run(tmp_path):
    ways = [f"envring.AsyncVectorEnv([make], context='{method}')" for method in ("forkserver", "fork", "spawn")]
    for envs in (*ways, "envring.SyncVectorEnv([make])"):
        assert run_script(tmp_path, SCRIPT.format(envs=envs))[0] == "26.0\n"


@pytest.mark.parametrize("decorator", ["", "@dataclasses.dataclass"])
def test_annotations_are_no_state(tmp_path, decorator):
    later = "Later | None" if sys.version_info >= (3, 14) else '"Later"'
    script = f"""
        import dataclasses, envring, toy_envs
        {decorator}
        class Settings:
            speed: float = 2.0
            following: {later} = None
        class Later: pass
        class Configured(toy_envs.Faulty):
            settings: Settings
            def __init__(self) -> None:
                super().__init__()
                self.settings = Settings()
        envs, epoch = envring.SyncVectorEnv([Configured]), 1
        envs.reset()
        saved, members = envs.snapshot(), dict(vars(Settings))
        for epoch in (2, 3):
            envs.envs[0].settings.speed = added = 9
            envs.restore(saved, allow_pickle=True)
        print(envs.envs[0].settings.speed, epoch, added, all(vars(Settings)[name] is members[name] for name in members))
        """
    assert run_script(tmp_path, script)[0].split() == ["2.0", "3", "9", "True"]


def test_version_2_opens(own):
    """The fixture is of one env, after reset(seed=7), set_level(Level.HARD) and play(envs, 15)."""
    envs = own(envring.AsyncVectorEnv([own_envs.Wanderer]))
    envs.restore((ROOT / "tests/fixtures/snapshot-v2-wanderer.bin").read_bytes(), allow_pickle=True)
    expected = np.load(ROOT / "tests/fixtures/snapshot-v2-wanderer-next.npy")
    assert_same(np.array([np.append(*result[:2]) for result in play(envs, 30)[0]]), expected)

"""State that is hard to see, state that is not the env's, and the bounds of a restore."""

import lzma
import random
import sys
import time

import envring
import games
import gymnasium as gym
import numpy as np
import own_envs
import pytest
import scipy.stats
import torch
from compare import assert_continues, assert_same, play
from envring import _client
from envring._envs.saving import chance
from envring.sb3 import make_vec_env
from helpers import ROOT, run_script
from linked_envs import Linked

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

PACKAGE = """
import threading
import gymnasium as gym
{top}
class Maze(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {{}}
    def step(self, action):
        {lazy}
        return 0, levels.advance(), False, False, {{}}
"""
LEVELS = """
import itertools, threading
class Ladder:
    rungs = 0
    def __init__(self):
        self.seen = []
LEVEL, LADDER, FOLDER = 0, Ladder(), __file__
def advance():
    global LEVEL
    LEVEL += 1
    Ladder.rungs += 10
    LADDER.seen.append(FOLDER)
    return float(LEVEL + Ladder.rungs + 100 * len(LADDER.seen))
"""
LOCKED = "LOCK, plain = threading.Lock(), advance\ndef advance():\n    with LOCK:\n        return plain()\n"
SCRIPT = """
import pathlib, sys
sys.path.insert(0, sys.argv[1] if sys.argv[1:] else FOLDER)
import envring, maze
envs, file = envring.SyncVectorEnv([maze.Maze]), pathlib.Path("saved")
step = lambda: print(envs.step([0])[1][0])
if file.exists():
    envs.restore(file.read_bytes(), allow_pickle=True)
    step()
else:
    envs.reset()
    first = envs.snapshot()
    step(), step()
    file.write_bytes(envs.snapshot())
    envs.restore(first, allow_pickle=True)
    step()
"""


@pytest.mark.parametrize(
    ("folder", "other", "place"),
    [("site-packages", False, "top"), ("site-packages", True, "top"), ("src", False, "lazy"), ("src", True, "lazy")],
)
def test_a_modules_state_is_saved_wherever_it_is_and_whenever_it_is_imported(tmp_path, folder, other, place):
    (package := tmp_path / folder / "maze").mkdir(parents=True)
    ((package.parent if other else package) / "levels.py").write_text(LEVELS + LOCKED * (folder == "site-packages"))
    lines = {"top": "", "lazy": "", place: "import levels" if other else "from . import levels"}
    (package / "__init__.py").write_text(PACKAGE.format(**lines))
    script = f"FOLDER = {str(package.parent)!r}\n{SCRIPT}"
    assert [run_script(tmp_path, script)[0].split() for _ in range(2)] == [["111.0", "222.0", "111.0"], ["333.0"]]


def drawing(draw):
    class Drawing(gym.RewardWrapper):
        def reward(self, reward):
            return draw(self)

    return lambda: Drawing(gym.make("CartPole-v1"))


def imports_it(_):
    from numpy import random

    return random.random()


@pytest.mark.parametrize(
    ("draw", "used"),
    [
        (lambda env: np.tanh(env.np_random.random()) + np.random.default_rng(0).normal(), ""),
        (lambda env: torch.as_tensor(1.0).item() + random.Random(1).random(), ""),
        (lambda env: np.random.normal(), "numpy"),
        (lambda env: random.random(), "random"),
        (lambda env: torch.rand(1).item(), "torch"),
        (lambda env, draw=np.random.rand: draw(), "numpy"),
        (imports_it, "numpy"),
        (lambda env: scipy.stats.norm.rvs(), "numpy random torch"),
    ],
)
def test_restore_sets_only_the_generators_that_the_envs_may_use(own, draw, used):
    def states():
        return {"numpy": np.random.random(), "random": random.random(), "torch": torch.rand(1).item()}

    envs = own(envring.SyncVectorEnv([drawing(draw)]))
    envs.reset(seed=0)
    snapshot, before = envs.snapshot(), states()
    envs.restore(snapshot, allow_pickle=True)
    assert " ".join(name for name, value in states().items() if value == before[name]) == used


@pytest.mark.parametrize(
    ("make", "varies"),
    [
        (lambda: gym.wrappers.ClipAction(gym.make("Hopper-v5", frame_skip=int(np.sqrt(9)))), False),
        (own_envs.Raw, False),
        (lambda: gym.make("Pendulum-v1", g=random.random()), True),
        (lambda: gym.make("Pendulum-v1", g=gym.spaces.Box(0, 1).sample()), True),
        (lambda: gym.make("Pendulum-v1", g=np.random.default_rng().random()), True),
    ],
)
def test_which_functions_may_vary(make, varies):
    assert chance.may_vary([make]) == varies


def test_deeply_linked_state_is_saved(own):
    first, second = own(envring.SyncVectorEnv([Linked])), own(envring.AsyncVectorEnv([Linked], context="fork"))
    first.reset()
    assert_continues(first, second, play(first, 50)[0][-1][0], 200, allow_pickle=True)


class Slippery(gym.Wrapper):
    def reset(self, **keywords):
        result = self.env.reset(**keywords)
        self.unwrapped.model.geom_friction[:, 0] = self.np_random.uniform(0.5, 1.5)
        self.unwrapped.model.body_mass[self.np_random.integers(1, 5)] = self.np_random.uniform(2, 5)
        return result


def slippery():
    env = Slippery(gym.make("Hopper-v5"))
    env.reset()
    return env


def test_a_model_that_was_randomised_while_its_env_was_built_is_restored(own):
    first, second = (own(envring.SyncVectorEnv([slippery] * 2)) for _ in range(2))
    first.reset(seed=0)
    assert_continues(first, second, play(first, 5)[0][-1][0], 60, allow_pickle=True)


def test_version_3_opens(own):
    """The fixture is of one env, after reset(seed=7) and play(envs, 15)."""
    ours, theirs = own(envring.SyncVectorEnv([Linked])), own(gym.vector.SyncVectorEnv([Linked]))
    ours.restore(lzma.decompress((ROOT / "tests/fixtures/snapshot-v3-linked.bin.xz").read_bytes()), allow_pickle=True)
    theirs.reset(seed=7)
    play(theirs, 15)
    assert_same(play(ours, 99)[0], play(theirs, 99)[0])


@pytest.mark.parametrize("steps", [60, 420])
def test_a_games_sound_goes_on(own, steps):
    first, second = (own(envring.SyncVectorEnv([lambda: gym.make("ALE/Breakout-v5", sound_obs=True)])) for _ in "12")
    first.reset(seed=3)
    assert_continues(first, second, play(first, steps)[0][-1][0], 80)


def test_a_game_that_nobody_has_touched_gives_no_warning(own):
    first, second = (own(envring.SyncVectorEnv([lambda: gym.make("ALE/Pitfall-v5")])) for _ in range(2))
    first.reset(seed=1)
    for _ in range(3):
        assert_continues(first, second, play(first, 140)[0][-1][0], 10)


def test_an_episodes_clock_starts_at_the_restore(own):
    make = [lambda: gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1", max_episode_steps=1))]
    first, second = (own(envring.SyncVectorEnv(make)) for _ in range(2))
    first.reset()
    before = time.perf_counter()
    second.restore(first.snapshot())
    assert second.envs[0].episode_start_time >= before


@pytest.mark.parametrize(
    ("wrapper", "name", "values"),
    [
        (gym.wrappers.AtariPreprocessing, "frame_skip", (4, 2)),
        (gym.wrappers.AtariPreprocessing, "terminal_on_life_loss", (False, True)),
        (games.sb3.AtariWrapper, "noop_max", (30, 3)),
        (games.sb3.AtariWrapper, "action_repeat_probability", (0.25, 0.9)),
    ],
)
def test_a_wrapper_with_another_argument_is_refused(own, wrapper, name, values):
    first, second = (
        own(envring.SyncVectorEnv([lambda value=value: wrapper(gym.make("PongNoFrameskip-v4"), **{name: value})]))
        for value in values
    )
    first.reset()
    with pytest.raises(ValueError, match=name):
        second.restore(first.snapshot())


def edited(snapshot, edit):
    content = _client.open_snapshot(snapshot, False)
    edit(content["envs"][0])
    return _client.pack_snapshot(content, 0)


def test_a_count_of_steps_takes_no_memory(own):
    envs = own(make_vec_env("CartPole-v1"))
    envs.reset()
    snapshot = edited(envs.snapshot(), lambda saved: saved.update(steps=np.array([4 * 10**9, 500], np.uint32)))
    envs.restore(snapshot)
    assert sys.getsizeof(envs.envs[0].rewards) < 1 << 20
    envs.restore(envs.snapshot())
    assert envs.step(np.zeros(1, int))[3][0]["episode"]["l"] == 4 * 10**9 + 1


@pytest.mark.parametrize(("env_id", "name"), [("Hopper-v5", "frame_skip"), ("ALE/Pong-v5", "_frameskip")])
def test_a_count_of_frames_is_refused_at_once(own, env_id, name):
    def edit(saved):
        saved["edits"] = {("tuple", 0, name): 10**9}
        for event in saved["state"].get("journal", {}).get("events", ()):
            event[3].update({name: 10**9}) if event[2] == "settings" else None

    envs = own(envring.make_vec(env_id, 1, "sync"))
    envs.reset()
    play(envs, 2)
    with pytest.raises(ValueError, match="frames in a step"):
        envs.restore(edited(envs.snapshot(), edit))


MEMORY = """
    import envring, numpy as np, own_envs, psutil, re

    def make():
        env = own_envs.Speller()
        env.table = np.random.default_rng().random(8 << 20)
        return env

    def peaks(action):
        each = [psutil.Process(), *psutil.Process().children(True)]
        size = lambda one, name: int(re.search(name + r":\\s*(\\d+)", open(f"/proc/{one.pid}/status").read())[1]) << 10
        for one in each:
            open(f"/proc/{one.pid}/clear_refs", "w").write("5")
        before = [size(one, "VmRSS") for one in each]
        return action(), [size(one, "VmHWM") - first for one, first in zip(each, before)]

    envs = CLASS
    envs.reset()
    snapshot, grown = peaks(envs.snapshot)
    print(len(snapshot), max(grown), max(peaks(lambda: envs.restore(snapshot, allow_pickle=True))[1]))
"""


@pytest.mark.parametrize("made", ["SyncVectorEnv([make])", "AsyncVectorEnv([make], context='fork')"])
def test_a_snapshot_takes_at_most_three_times_its_size(tmp_path, made):
    size, to_take, to_restore = map(int, run_script(tmp_path, MEMORY.replace("CLASS", f"envring.{made}"))[0].split())
    assert to_take <= 3 * size and to_restore <= 3 * size + (8 << 20)


def test_so_does_one_of_many_small_envs(tmp_path):
    script = MEMORY.replace("CLASS", 'envring.make_vec("Hopper-v5", 512)')
    size, to_take, _ = map(int, run_script(tmp_path, script)[0].split())
    assert to_take <= 3 * size

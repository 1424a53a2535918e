"""MiniGrid's levels, with a native view, give the installed package's bits."""

import contextlib
import enum
import functools
import random
import sys

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium
from helpers import worker_pids
from minigrid import wrappers
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Box, Door, Goal, Key, Lava, Wall
from minigrid.envs.wfc.config import WFCConfig
from minigrid.minigrid_env import MiniGridEnv
from PIL import Image

IDS = [name for name in gym.registry if name.startswith(("MiniGrid-", "BabyAI-"))]
NATIVE = "agent moves and sees in C++"


class Mist(Ball):
    """Each question changes its next answer, so it shows a call that is missing or out of order."""

    def __init__(self, asked):
        super().__init__()
        self.asked = asked

    def see_behind(self):
        self.asked[0] += 1
        return self.asked[0] % 3

    def encode(self):
        self.asked[0] += 1
        return [np.array([6, 1, self.asked[0] % 5]), (6, 2.0, True), [6, 3, 0]][self.asked[0] % 3]


class Level(MiniGridEnv):
    def __init__(self, **keywords):
        super().__init__(MissionSpace(lambda: "roam"), width=9, height=6, max_steps=30, **keywords)

    def _gen_grid(self, width, height):
        self.grid, self.asked = Grid(width, height), [0]
        self.grid.wall_rect(0, 0, width, height)
        for thing in (
            Wall(),
            Wall("red"),
            Door("blue"),
            Key(),
            Lava(),
            Goal(),
            Box("red", Key()),
            *map(Mist, [self.asked] * 4),
        ):
            self.place_obj(thing)
        self.place_agent()

    def step(self, action):
        return super().step(int(action) if self.step_count % 2 else action)

    def _reward(self):
        return np.float32(self.asked[0])

    def gen_obs(self):
        return super().gen_obs() | {"mission": f"asked {self.asked}"}


def walk(env, steps, seed=0):
    rng, seen = np.random.default_rng(seed), [env.reset(seed=seed)]
    for action in rng.choice([0, 1, 2, 2, 2, 3, 4, 5, 6], steps) % env.action_space.n:
        seen.append(env.step(action))
        if any(seen[-1][2:4]):
            seen.append(env.reset())
        core = env.unwrapped
        seen.append(
            (core.agent_pos, core.agent_dir, core.step_count, [cell and cell.cur_pos for cell in core.grid.grid])
        )
    return seen


def natively(make, play):
    envs = envring.SyncVectorEnv([make])
    try:
        return play(envs.envs[0]), envs.explain()
    finally:
        envs.close()


@pytest.fixture
def views_in_python():
    """Counts them by the profiler, since a patch would keep the view in Python."""
    counted = []
    sys.setprofile(
        lambda frame, event, _: (
            event == "call" and frame.f_code.co_name in ("process_vis", "front_pos") and counted.append(1)
        )
    )
    yield counted
    sys.setprofile(None)


@pytest.mark.parametrize("ids", [IDS[part::8] for part in range(8)], ids=range(8))
def test_every_id_gives_the_packages_bits(ids, tmp_path):
    assert len(IDS) > 170
    # The package's wheel lacks the pictures that its WFC levels are grown from.
    picture = np.full((4, 4, 3), 255, np.uint8)
    picture[0, 0] = 0
    Image.fromarray(picture).save(tmp_path / "pattern.png")
    grown = {"wfc_config": WFCConfig(tmp_path / "pattern.png"), "size": 9}
    for name in ids:
        make = functools.partial(gym.make, name, **(grown if "WFC" in name else {}))
        expected = walk(make(), 120)
        got, explained = natively(make, lambda env: walk(env, 120))
        assert NATIVE in explained, name
        assert_same(got, expected)


@pytest.mark.parametrize("keywords", [{}, {"agent_view_size": 3}, {"agent_view_size": 13}, {"see_through_walls": True}])
def test_a_users_level_with_its_own_objects_gives_the_same_bits(keywords):
    expected = walk(Level(**keywords), 400)
    got, explained = natively(lambda: Level(**keywords), lambda env: walk(env, 400))
    assert NATIVE in explained
    assert_same(got, expected)


def test_a_users_level_neither_moves_nor_sees_in_python(own, views_in_python):
    envs = own(envring.SyncVectorEnv([Level]))
    walk(envs.envs[0], 10)
    views_in_python.clear()
    walk(envs.envs[0], 100)
    assert not views_in_python
    walk(Level(), 1)
    assert views_in_python


def test_a_level_with_its_own_view_says_so():
    own_view = type("Hide", (Level,), {"gen_obs_grid": lambda self: Level.gen_obs_grid(self)})
    assert "Hide has its own gen_obs_grid" in natively(own_view, lambda env: walk(env, 1))[1]


def blind(env, _):
    env.gen_obs_grid = lambda: (Grid(7, 7), np.zeros((7, 7), bool))


class Mirrored(Grid):
    def get(self, i, j):
        return super().get(self.width - 1 - i, j)


CHANGES = {
    "a method of the env": blind,
    "a method of Grid": lambda _, patch: patch.setattr(Grid, "process_vis", lambda *_, **__: np.ones((7, 7), bool)),
    "the walls": lambda _, patch: patch.setattr(Wall, "encode", lambda _: (2, random.randrange(6), 0)),
    "the making of walls": lambda _, patch: patch.setattr(
        Wall, "__init__", lambda self: Ball.__base__.__init__(self, "wall", random.choice(["red", "blue"]))
    ),
    "the grid's class": lambda env, _: setattr(env.grid, "__class__", Mirrored),
    "the grid's own method": lambda env, _: setattr(env.grid, "get", lambda i, j: None),
    "the actions": lambda env, _: setattr(
        env, "actions", enum.IntEnum("Own", "forward left right done pickup drop toggle", start=0)
    ),
    "the front": lambda env, patch: patch.setattr(type(env), "front_pos", property(lambda _: (1, 1)), raising=False),
    "an even view": lambda env, _: setattr(env, "agent_view_size", 4),
    "a place in floats": lambda env, _: setattr(env, "agent_pos", np.array(env.agent_pos, float)),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_in_mid_episode_is_followed(change):
    def play(env):
        env, seen = env.unwrapped, []
        walk(env, 5)
        with pytest.MonkeyPatch.context() as patch:
            change(env, patch)
            random.seed(0)
            for env.agent_dir in range(4):
                seen.append(env.gen_obs())
                with contextlib.suppress(AssertionError, TypeError):
                    seen.append((env.step(env.agent_dir), env.agent_pos, env.agent_dir))
        return seen

    make = functools.partial(gym.make, "MiniGrid-DoorKey-8x8-v0")
    assert_same(natively(make, play)[0], play(make()))


WRAPPERS = [
    wrappers.ImgObsWrapper, wrappers.FlatObsWrapper, wrappers.FullyObsWrapper, wrappers.OneHotPartialObsWrapper,
    wrappers.RGBImgPartialObsWrapper, wrappers.DictObservationSpaceWrapper, wrappers.ViewSizeWrapper,
    wrappers.ActionBonus, wrappers.PositionBonus,
]  # fmt: skip


@pytest.mark.parametrize("stack", [[], *([one] for one in WRAPPERS)], ids=lambda one: one and one[0].__name__)
def test_the_librarys_levels_share_workers_under_its_wrappers(own, stack):
    keywords = {"wrappers": stack, "max_steps": 25}
    ours = own(envring.make_vec("MiniGrid-DoorKey-5x5-v0", 5, **keywords))
    assert play_gymnasium(ours, own(gym.make_vec("MiniGrid-DoorKey-5x5-v0", 5, "sync", **keywords)), 60)
    assert len(worker_pids(ours)) == min(5, envring._core.usable_cores()) and NATIVE in ours.explain()


def with_a_patched_door():
    Door.toggle = lambda *_: random.random() < 0.5
    return gym.make("MiniGrid-DoorKey-5x5-v0")


@pytest.mark.parametrize(
    "make", [Level, with_a_patched_door, lambda: gym.make("MiniGrid-SimpleCrossingS9N1-v0", obstacle_type=Mist)]
)
def test_any_code_of_the_users_gets_a_process_for_each_env(own, make):
    assert len(worker_pids(own(envring.make_vec(make, 5)))) == 5


def test_a_snapshot_resumes_a_level(own):
    first, second = (own(envring.make_vec("BabyAI-GoToLocal-v0", 3)) for _ in range(2))
    first.reset(seed=0)
    second.restore(first.snapshot(), allow_pickle=True)
    for action in np.random.default_rng(0).integers(0, 6, (100, 3)):
        assert_same(first.step(action), second.step(action))

"""ActionChunks equals a wrapper that makes every observation, and draws only what it returns."""

import functools
import textwrap

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_continues, assert_same, play_gymnasium, play_sb3
from episodes import Errand, PlainChunks
from gymnasium import spaces, wrappers
from helpers import ROOT, run_script, slow, soak_count
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.monitor import Monitor


class Dot(Errand):
    """It writes each observation into one array, and its frames are counted."""

    render_mode, drawn = "rgb_array", 0

    def observe(self):
        self.seen = getattr(self, "seen", np.zeros(3))
        self.seen[:] = super().observe()
        return self.seen

    def render(self):
        return self.draw(self.seen)

    def draw(self, seen):
        Dot.drawn += 1
        return np.tile(np.uint8(255 * (seen % 1)), (4, 4, 1))


class Grainy(Dot):
    def render(self):
        return super().render() + self.np_random.integers(9, dtype=np.uint8)


class Promising(Dot):
    def envring_render(self):
        return functools.partial(self.draw, self.seen.copy())


class Unpromising(Promising):
    def render(self):
        return self.draw(self.seen) + self.np_random.integers(9, dtype=np.uint8)


class Lazy(Dot):
    observation_space = spaces.Box(0, 255, (4, 4, 3), np.uint8)

    def reset(self, **keywords):
        seen, info = super().reset(**keywords)
        return self.draw(seen), info

    def envring_step(self, action):
        seen, *outcome = super().step(action)
        return functools.partial(self.draw, seen.copy()), *outcome

    def step(self, action):
        observe, *outcome = self.envring_step(action)
        return observe(), *outcome


class Halving(gym.ActionWrapper):
    def action(self, action):
        return action / 2


def noisy(env):
    return wrappers.TransformObservation(env, lambda seen: seen + env.np_random.integers(2, dtype=np.uint8), None)


# Each with whether frames may be skipped.
SOURCES = [
    (Lazy, True),
    *(
        (lambda cls=cls: wrappers.AddRenderObservation(cls()), cls is Promising)
        for cls in (Promising, Grainy, Unpromising)
    ),
]
OVER = [
    (lambda env: wrappers.TimeLimit(env, 6), True),
    (Monitor, True),
    (Halving, True),
    (wrappers.ClipAction, True),
    (wrappers.NormalizeReward, True),
    (wrappers.FlattenObservation, True),
    (lambda env: wrappers.DtypeObservation(env, np.int32), True),
    (lambda env: wrappers.TransformObservation(env, lambda seen: seen[::-1].copy(), None), True),
    (noisy, False),
    (lambda env: wrappers.FrameStackObservation(env, 2), False),
]


@settings(max_examples=soak_count(4000))
@given(
    st.sampled_from(SOURCES), st.lists(st.sampled_from(OVER), max_size=4, unique=True), st.integers(1, 6),
    st.none() | st.integers(1, 4), st.integers(0, 99), st.booleans(),
)  # fmt: skip
def test_skipping_changes_no_number(source, over, size, history, seed, is_native):
    def make(chunking):
        return chunking(functools.reduce(lambda env, one: one[0](env), over, source[0]()), size, history)

    ours, theirs, chance = make(envring.ActionChunks), make(PlainChunks), np.random.default_rng(seed)
    holder = is_native and envring.SyncVectorEnv([lambda: ours])
    skips = all(one[1] for one in (source, *over))
    assert ours.explain().startswith("Only") == skips
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    for episode in range(3):
        assert_same(ours.reset(seed=seed + episode), result := theirs.reset(seed=seed + episode))
        while len(result) == 2 or not any(result[2:4]):
            chunk, Dot.drawn = chance.random((chance.integers(1, size + 1), 2), np.float32), 0
            got, drawn = ours.step(chunk), Dot.drawn
            assert_same(got, result := theirs.step(chunk))
            assert drawn == (min(got[4]["chunk_steps"], history or 1) if skips else got[4]["chunk_steps"])
    assert not holder or holder.close() is None


@pytest.mark.parametrize("history", [None, 3])
def test_in_a_pool_and_in_its_snapshots(own, history):
    def make(chunking):
        pixels = wrappers.AddRenderObservation(gym.make("Pendulum-v1", render_mode="rgb_array"))
        small = wrappers.GrayscaleObservation(wrappers.ResizeObservation(pixels, (40, 60)))
        return chunking(wrappers.TimeLimit(small, 21), 8, history)

    ours, second = (own(envring.make_vec(lambda: make(envring.ActionChunks), 2)) for _ in range(2))
    assert ours.call("explain")[0].startswith("Only")
    assert play_gymnasium(ours, own(gym.vector.SyncVectorEnv([lambda: make(PlainChunks)] * 2)), 12)
    assert_continues(ours, second, ours.step(ours.action_space.sample())[0], 6, allow_pickle=True)


class Dimming(gym.Wrapper):
    def step(self, action):
        self.unwrapped.model.vis.headlight.diffuse[:] = self.np_random.random()
        return self.env.step(action)


@pytest.mark.parametrize("history", [None, 2])
def test_a_frame_is_kept_for_later_only_if_its_looks_can_be(own, monkeypatch, history):
    def make(chunking):
        env = gym.make("InvertedPendulum-v5", render_mode="rgb_array", width=32, height=32, max_episode_steps=3)
        env.reset(seed=0)
        env.render()
        return chunking(wrappers.AddRenderObservation(Dimming(env)), 8, history)

    monkeypatch.setenv("MUJOCO_GL", "egl")
    pools = (envring.sb3.SubprocVecEnv([functools.partial(make, cls)]) for cls in (envring.ActionChunks, PlainChunks))
    ours, theirs = map(own, pools)
    assert ("Dimming may change" in ours.env_method("explain")[0]) == bool(history)
    assert play_sb3(ours, theirs, 2)


def test_sparse_rewards_are_counted_and_any_key_tells_of_success():
    class Sparse(Errand):
        def step(self, action):
            return self.observe(), np.True_, False, False, {"is_success": np.nan, "success": action[0] > 0}

    env = envring.ActionChunks(Sparse(), 4)
    env.reset()
    results = [env.step(chunk) for chunk in (np.zeros((4, 2)), np.eye(3, 2))]
    assert [(reward, info["chunk_success"]) for _, reward, *_, info in results] == [(4, False), (3, True)]


def test_its_spec_makes_it_again():
    assert gym.make(envring.ActionChunks(gym.make("CartPole-v1"), 4, history=2).spec).observation_space.shape == (2, 4)


def test_bad_input():
    for size, history in ((0, None), (2.5, None), (True, None), (2, 0)):
        with pytest.raises(ValueError, match="positive integer"):
            envring.ActionChunks(Errand(), size, history)
    env = envring.ActionChunks(Errand(), 4)
    env.reset()
    for chunk in (np.zeros(2), np.zeros((5, 2)), np.zeros((0, 2)), np.zeros((4, 3)), None):
        with pytest.raises(ValueError, match="from 1 to 4 actions"):
            env.step(chunk)
    assert env.unwrapped.steps == 0


SIMULATORS = {
    "gymnasium": """
        def make(seed):
            env = gym.make("Hopper-v5", render_mode="rgb_array", width=48, height=48)
            env.reset(seed=0)  # the first frame aims the camera
            env.render()
            return gym.wrappers.AddRenderObservation(env, render_only=False)
        """,
    "dm_control": """
        import shimmy
        from dm_control import suite
        from dm_control.suite.wrappers import pixels

        def make(seed):
            env = suite.load("cartpole", "swingup", {"time_limit": 0.19}, visualize_reward=True)
            return shimmy.DmControlCompatibilityV0(pixels.Wrapper(env, False, {"height": 48, "width": 48}))
        """,
    "shimmy": """
        def make(seed):
            keywords = {"render_kwargs": {"height": 48, "width": 48}, "render_mode": "rgb_array"}
            env = gym.make("shimmy:dm_control/walker-walk-v0", max_episode_steps=19, **keywords)
            return gym.wrappers.AddRenderObservation(env)
        """,
    "robosuite": """
        import robosuite
        from robosuite.wrappers import GymWrapper

        def make(seed):
            cameras = {"camera_names": ["agentview", "robot0_eye_in_hand"], "camera_heights": 32, "camera_widths": 32}
            cameras["camera_depths"] = True
            env = robosuite.make("Lift", "Panda", horizon=13, hard_reset=False, seed=seed, **cameras)
            keys = ["agentview_image", "agentview_depth", "robot0_eye_in_hand_image", "robot0_proprio-state"]
            return GymWrapper(env, keys, flatten_obs=False)
        """,
    "metaworld": """
        import metaworld

        def make(seed):
            name = ["reach-v3", "push-v3", "door-open-v3"][seed]
            env = gym.make("Meta-World/goal_observable", env_name=name, seed=seed, disable_env_checker=True)
            return gym.wrappers.TimeLimit(env, 37)
        """,
}
ON_A_SIMULATOR = """
import functools, gc, envring, gymnasium as gym, mujoco
from unittest import mock
from episodes import PlainChunks, assert_as_in_a_loop, policy_for
{make}
class Counting(gym.Wrapper):
    def step(self, chunk):
        frames, render = [], mujoco.mjr_render
        with mock.patch("mujoco.mjr_render", lambda *args, **kwargs: frames.append(render(*args, **kwargs))):
            result = self.env.step(chunk)
        assert len(frames) == {frames} * min(result[4]["chunk_steps"], self.env.history or 1), len(frames)
        return result

def ours(seed, history):
    return Counting(envring.ActionChunks(make(seed), 8, history))

def theirs(seed, history):
    gc.collect()
    return PlainChunks(make(seed), 8, history)

if __name__ == "__main__":
    runs, seeds = [], range(2 if {frames} else 3)
    for length, count, min_envs in {runs}:
        envs = envring.AsyncVectorEnv([functools.partial(ours, 0, length)] * count, context="forkserver")
        env_fns = [functools.partial(ours, seed, length) for seed in seeds]
        runs.append((length, envring.evaluate(envs, policy_for(envs), seeds, None, env_fns, min_envs, True)))
        envs.close()
    for length, episodes in runs:
        assert_as_in_a_loop(episodes, [functools.partial(theirs, seed, length) for seed in seeds], seeds)
"""


@pytest.mark.parametrize(
    ("name", "frames"),
    [("gymnasium", 1), slow("dm_control", 1), slow("shimmy", 1), slow("robosuite", 2), slow("metaworld", 0)],
)
def test_a_simulators_episodes_equal_a_serial_loops(tmp_path, name, frames):
    script = ON_A_SIMULATOR.format(
        make=textwrap.dedent(SIMULATORS[name]), frames=frames, runs=[(None, 1, None), (3, 2, 1)]
    )
    needs_more = name in ("robosuite", "metaworld")
    paths = {"PYTHONPATH": f"{ROOT}/build/robots:{ROOT}/build/old-mujoco"} if needs_more else {}
    run_script(tmp_path, script, {"MUJOCO_GL": "egl", **paths})

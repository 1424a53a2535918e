"""Our VecNormalize and VecFrameStack give SB3's numbers, and share its files."""

import copy
import warnings

import envring.sb3
import numpy as np
import pytest
from compare import assert_same
from envring import _client
from gymnasium import spaces
from helpers import envring_command, run_script
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from stable_baselines3.common import vec_env
from stable_baselines3.common.running_mean_std import RunningMeanStd
from toy_envs import Sampled

IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)
BOXES = {
    "float32": spaces.Box(-50, 90, (5,), np.float32),
    "float64": spaces.Box(-1e6, 1e3, (2, 3), np.float64),
    "one column": spaces.Box(-3, 7, (1,), np.float32),
    "image": IMAGE,
    "grey": spaces.Box(0, 255, (8, 9, 1), np.uint8),
    "channels first": spaces.Box(0, 255, (1, 8, 9), np.uint8),
    "int64": spaces.Box(-9, 9, (4,), np.int64),
    "float16": spaces.Box(-9, 9, (4,), np.float16),
}
SPACES = {**BOXES, "dict": spaces.Dict({key: BOXES[key] for key in ("float32", "float64", "grey")})}
REWARDS = (0.25, -3.1, 1e3, 0.0)


def dummy(space, n=9, **keywords):
    return vec_env.DummyVecEnv([lambda: Sampled(space, rewards=REWARDS, **keywords)] * n)


def state_of(wrapper):
    if isinstance(wrapper, vec_env.VecFrameStack):
        return {}
    of_obs = vars(wrapper).get("obs_rms", {})
    moments = {**(of_obs if isinstance(of_obs, dict) else {"obs": of_obs}), "returns": wrapper.ret_rms}
    kept = {"old": wrapper.get_original_obs(), "reward": wrapper.get_original_reward(), "sums": wrapper.returns}
    return {**kept, "moments": {key: vars(own) for key, own in moments.items()}}


def play(ours, theirs, steps=30):
    """Results are compared at the end, so that one which a later step overwrites shows."""
    seen = []
    for envs in (ours, theirs):
        envs.seed(3)
        own = [copy.deepcopy(envs.reset())]
        own += [(envs.step(np.zeros(envs.num_envs, int)), state_of(envs)) for _ in range(steps)]
        seen.append(own)
    assert any(step[2].any() for step, _ in seen[1][1:])
    assert_same(*seen)


@pytest.mark.parametrize("space", [*SPACES.values(), spaces.Box(-1, 4, ())], ids=[*SPACES, "scalar"])
@pytest.mark.parametrize("n", [1, 9, 150])
def test_normalizing_gives_the_same_bits(space, n):
    play(envring.sb3.VecNormalize(dummy(space, n)), vec_env.VecNormalize(dummy(space, n)), 30 if n < 100 else 4)


@pytest.mark.parametrize(
    "keywords",
    [
        {"training": False},
        {"norm_obs": False},
        {"norm_reward": False},
        {"clip_obs": 1, "clip_reward": 0.1, "gamma": 0.5, "epsilon": 0.3},
        {"clip_obs": np.float32(0.7), "clip_reward": np.inf},
        {"norm_obs_keys": ["float64"]},
    ],
    ids=str,
)
def test_each_argument_has_its_effect(keywords):
    play(*(module.VecNormalize(dummy(SPACES["dict"]), **keywords) for module in (envring.sb3, vec_env)))


@pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)
@pytest.mark.parametrize(("depth", "order"), [(1, None), (4, None), (3, "first"), (2, "last")])
def test_stacking_gives_the_same_frames(space, depth, order):
    play(*(module.VecFrameStack(dummy(space), depth, order) for module in (envring.sb3, vec_env)))


def test_both_work_over_a_native_pool_and_over_transposed_images(own):
    for make in (
        lambda: own(envring.sb3.make_vec_env("CartPole-v1", 4, vec_env_cls=envring.sb3.SubprocVecEnv)),
        lambda: vec_env.VecTransposeImage(dummy(IMAGE, 3)),
    ):
        ours, theirs = (m.VecNormalize(m.VecFrameStack(make(), 3)) for m in (envring.sb3, vec_env))
        play(ours, theirs)


@settings(max_examples=150)
@given(
    array_shapes(min_dims=0, max_dims=2, max_side=3),
    st.integers(1, 8192) | st.integers(1, 20),
    st.sampled_from([np.float32, np.float64, np.uint8]),
)
def test_the_arithmetic_is_done_in_cpp_and_is_numpys(shape, rows, dtype):
    ours, theirs, rng = RunningMeanStd(shape=shape), RunningMeanStd(shape=shape), np.random.default_rng(rows)
    for _ in range(2):
        batch = rng.uniform(0, 255, (rows, *shape)).astype(dtype)
        assert _client.update_moments(ours, batch)
        theirs.update(batch)
        assert_same(vars(ours), vars(theirs))
        expected = np.clip((batch - theirs.mean) / np.sqrt(theirs.var + 1e-8), -1, 1).astype(np.float32)
        assert_same(_client.normalize(batch, ours, True, 1e-8, 1), expected)


def test_ordinary_steps_do_not_fall_back_on_sb3(own, monkeypatch):
    envs = envring.sb3.VecNormalize(
        envring.sb3.VecFrameStack(
            own(envring.sb3.make_vec_env("CartPole-v1", 4, vec_env_cls=envring.sb3.SubprocVecEnv)), 2
        )
    )
    envs.reset()
    for name in ("roll", "clip", "var"):
        monkeypatch.delattr(np, name)
    assert sum(envs.step(np.zeros(4, int))[2].sum() for _ in range(30)) > 0


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_numbers_that_are_not_finite_give_numpys_warnings_and_errors(poison):
    def run(module):
        envs = module.VecNormalize(dummy(BOXES["float32"], transform=lambda obs: np.where(obs > 80, poison, obs)))
        envs.seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            envs.reset()
            steps = [envs.step(np.zeros(9, int))[0] for _ in range(5)]
        return np.array(steps).tobytes(), [str(warning.message) for warning in caught]

    ours, theirs = run(envring.sb3), run(vec_env)
    assert ours == theirs and (theirs[1] or np.isnan(poison))


def test_a_subclass_and_its_own_statistics_are_heard():
    class Forgetful(RunningMeanStd):
        def update_from_moments(self, *moments):
            self.count = min(self.count, 20)
            super().update_from_moments(*moments)

    def made(module):
        class Halved(module.VecNormalize):
            def _normalize_obs(self, obs, obs_rms):
                return super()._normalize_obs(obs, obs_rms) / 2

        envs = Halved(dummy(BOXES["float32"]))
        envs.ret_rms = Forgetful()
        return envs

    play(made(envring.sb3), made(vec_env))


@pytest.mark.parametrize(("writer", "reader"), [(envring.sb3, vec_env), (vec_env, envring.sb3)])
def test_files_open_on_the_other_side(tmp_path, writer, reader):
    # No image, since SB3's constructor writes a new space for one into the env's own Dict, and load() does not.
    space = spaces.Dict({key: BOXES[key] for key in ("float32", "float64", "int64")})
    saved, twin = (module.VecNormalize(dummy(space)) for module in (writer, reader))
    play(saved, twin)
    saved.save("stats")
    assert b"envring" not in (tmp_path / "stats").read_bytes()
    loaded = reader.VecNormalize.load("stats", dummy(space))
    assert type(loaded) is reader.VecNormalize
    play(loaded, twin)


def test_a_deep_copy_keeps_its_class_and_has_statistics_of_its_own():
    ours, theirs = (module.VecNormalize(dummy(BOXES["float32"])) for module in (envring.sb3, vec_env))
    play(ours, theirs)
    copied = copy.deepcopy(ours)
    assert type(copied) is envring.sb3.VecNormalize and copied.obs_rms is not ours.obs_rms
    copied.set_venv(dummy(BOXES["float32"]))
    play(copied, theirs)


def test_envring_run_swaps_them_in_and_still_writes_sb3s_files(tmp_path):
    program = """
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, unwrap_vec_normalize
frames = VecFrameStack(make_vec_env("CartPole-v1", 2, seed=0), 2)
"""
    (tmp_path / "write.py").write_text(f"""{program}
import envring.sb3
envs = VecNormalize(frames)
envs.reset()
envs.save("stats")
again = VecNormalize.load("stats", frames)
assert unwrap_vec_normalize(again) is again
assert type(envs) is type(again) is envring.sb3.VecNormalize and type(frames) is envring.sb3.VecFrameStack
print(envs.obs_rms.mean)
""")
    written = envring_command("run", "write.py", cwd=tmp_path)[0]
    reader = f"import sys; sys.modules['envring'] = None{program}print(VecNormalize.load('stats', frames).obs_rms.mean)"
    assert run_script(tmp_path, reader)[0] == written

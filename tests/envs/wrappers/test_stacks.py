"""Any stack of wrappers, with any calls between its steps, gives the replaced class's numbers."""

import contextlib
import copy
import functools

import envring
import envring.sb3
import games
import gymnasium as gym
import numpy as np
import pytest
import stacks
from compare import assert_same
from envring._envs.stack.layers import layers
from envring._envs.stack.recognition import bits, full_name
from envring._envs.wrappers import known as wrappers
from gymnasium.vector import AutoresetMode
from helpers import ROOT, finish, run_script, soak_count, start
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common import vec_env
from stable_baselines3.common.atari_wrappers import StickyActionEnv

pytestmark = pytest.mark.filterwarnings("ignore")
N = 2
IDS = st.sampled_from([
    "CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Hopper-v5",
    "HalfCheetah-v4", "InvertedPendulum-v5", "Reacher-v5", "Pusher-v5", "Ant-v5",
])  # fmt: skip
KNOWN = st.sampled_from(list(stacks.NATIVE))
STACKS = st.lists(KNOWN | KNOWN | st.sampled_from(list(stacks.USERS)), max_size=7)
# Most of these run in a worker's threads.
POOLED = st.sampled_from([[], [], ["Monitor"]]) | STACKS
READS = st.sampled_from([
    "state", "last_u", "steps_beyond_terminated", "_elapsed_steps", "np_random_seed", "dt", "gravity", "rewards",
    "total_steps", "get_episode_rewards", "get_episode_lengths", "state_vector", "contact_forces",
    "is_healthy", "episode_returns", "discounted_reward", "has_reset", "label", "force_mag",
    "goal", "cylinder_pos", "init_qpos",
])  # fmt: skip
NUMBERS = st.sampled_from([0.5, 2, np.float64(1.5), np.float32(0.7)])
WRITES = st.one_of(
    st.tuples(st.sampled_from(["force_mag", "gravity", "masspole", "max_torque", "g", "power", "LINK_MOI"]), NUMBERS),
    st.tuples(st.sampled_from(["_ctrl_cost_weight", "_reset_noise_scale", "epsilon", "gamma", "label"]), NUMBERS),
    st.sampled_from([
        ("frame_skip", 3), ("_max_episode_steps", 5), ("_elapsed_steps", 9), ("update_running_mean", False),
        ("_terminate_when_unhealthy", False), ("label", {"any": object}), ("np_random", np.random.default_rng(5)),
    ]),
)  # fmt: skip
SCRIPTS = st.lists(
    st.one_of(
        st.tuples(st.just("step"), st.integers(1, 14), st.sampled_from([np.float32] * 4 + [np.float64, np.float16])),
        st.tuples(st.just("read"), READS),
        st.tuples(st.just("write"), WRITES),
        st.tuples(st.just("move"), st.sampled_from([np.float64, np.float64, np.float32])),
    ),
    max_size=8,
)


class Gymnasium:
    def __init__(self, envs):
        self.envs, self.space = envs, envs.single_action_space

    def reset(self):
        return self.envs.reset(seed=3)

    def call(self, name, *arguments):
        return list(self.envs.call(name, *arguments))

    def write(self, name, value):
        self.envs.set_attr(name, [copy.deepcopy(value) for _ in range(N)])


class Sb3(Gymnasium):
    def __init__(self, envs):
        self.envs, self.space = envs, envs.action_space

    def reset(self):
        self.envs.seed(3)
        return self.envs.reset()

    def call(self, name, *arguments):
        is_method = name in ("set_state", "state_vector") or "get_" in name
        return self.envs.env_method(name, *arguments) if is_method else self.envs.get_attr(name)

    def write(self, name, value):
        self.envs.env_method("set_wrapper_attr", name, copy.deepcopy(value), indices=1)


def play(face, script, model):
    """Yields all that a trainer sees. `model` is one env, which tells what the calls may name."""
    rng, core = np.random.default_rng(0), model.unwrapped
    model.reset(seed=0)
    yield face.reset()
    for kind, *arguments in [("step", 3, np.float32), *script, ("step", 13, np.float32)]:
        if kind == "step":
            for _ in range(arguments[0]):
                discrete = isinstance(face.space, gym.spaces.Discrete)
                reals = rng.uniform(-1.3, 1.3, (N, *face.space.shape)).astype(arguments[1])
                yield face.envs.step(rng.integers(face.space.n, size=N) if discrete else reals)
        elif kind == "read" and model.has_wrapper_attr(arguments[0]):
            yield [np.array(one) if isinstance(one, np.ndarray) else bits(one) for one in face.call(arguments[0])]
        elif kind == "write":
            face.write(*arguments[0])
        elif kind == "move" and hasattr(core, "data"):
            yield face.call("set_state", core.init_qpos + 0.01, (core.init_qvel + 0.1).astype(arguments[0]))
        elif kind == "move":
            face.write("state", np.full(len(core.state), -0.05, arguments[0]))


def assert_same_play(face, ours, theirs, env_id, names, script):
    make = functools.partial(stacks.make, env_id, names)
    with contextlib.closing(ours([make] * N)) as first, contextlib.closing(theirs([make] * N)) as second:
        assert (first.backend == "native") == (set(names) <= stacks.NATIVE.keys()), first.explain()
        for count, pair in enumerate(zip(*(play(face(envs), script, make()) for envs in (first, second)), strict=True)):
            assert_same(*pair, f"result {count}")
        for pair in zip(getattr(first, "envs", ()), getattr(second, "envs", ()), strict=False):
            for layer, other in zip(*map(layers, pair), strict=True):
                assert bits(vars(layer)) == bits(vars(other))


@settings(max_examples=soak_count(4000))
@given(IDS, STACKS, SCRIPTS, st.sampled_from([AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP]))
def test_sync_vector_env_equals_gymnasiums(env_id, names, script, mode):
    classes = (functools.partial(cls, autoreset_mode=mode) for cls in (envring.SyncVectorEnv, gym.vector.SyncVectorEnv))
    assert_same_play(Gymnasium, *classes, env_id, names, script)


@settings(max_examples=soak_count(2000))
@given(IDS, STACKS, SCRIPTS)
def test_dummy_vec_env_equals_sb3s(env_id, names, script):
    assert_same_play(Sb3, envring.sb3.DummyVecEnv, vec_env.DummyVecEnv, env_id, names, script)


@settings(max_examples=soak_count(800))
@given(IDS, POOLED, SCRIPTS)
def test_a_pool_equals_sync_vector_env(env_id, names, script):
    ours = functools.partial(envring.AsyncVectorEnv, context="fork")
    assert_same_play(Gymnasium, ours, gym.vector.SyncVectorEnv, env_id, names, script)


@settings(max_examples=soak_count(500))
@given(IDS, POOLED, SCRIPTS)
def test_a_pool_equals_subproc_vec_env(env_id, names, script):
    classes = (
        functools.partial(cls, start_method="fork") for cls in (envring.sb3.SubprocVecEnv, vec_env.SubprocVecEnv)
    )
    assert_same_play(Sb3, *classes, env_id, names, script)


def test_the_stacks_have_every_native_wrapper():
    used = {full_name(type(layer)) for name in stacks.NATIVE for layer in layers(stacks.make("Pendulum-v1", [name]))}
    for wrap in (*games.PIPELINES.values(), lambda env: StickyActionEnv(env, 0.5)):  # which test_atari.py compares
        used |= {full_name(type(layer)) for layer in layers(wrap(games.game("pong")))}
    rescaled = gym.wrappers.RescaleObservation(gym.make("Pendulum-v1"), -2, 2)
    assert wrappers.KNOWN.keys() - used == {wrappers.ZOO_TIME_LIMIT, full_name(type(rescaled))}
    assert envring.SyncVectorEnv([lambda: rescaled]).backend == "native"


@pytest.mark.slow
@pytest.mark.release
def test_the_same_holds_on_the_oldest_gymnasium(tmp_path):
    old = {"PYTHONPATH": str(ROOT / "build/old-gymnasium")}
    assert run_script(tmp_path, "import gymnasium; print(gymnasium.__version__)", old)[0].strip() == "1.1.0"
    finish(start(["-m", "pytest", "-qx", "-p", "no:cacheprovider", __file__, "-m", "not slow"], ROOT, old))


@pytest.mark.slow
@pytest.mark.release
@pytest.mark.parametrize("name", ["atari", "box2d", "toy_text"])
def test_the_games_are_native_and_equal_on_the_oldest_gymnasium(name):
    """Its Taxi and CliffWalking have other ids, and its FrozenLake has no schedule of rewards."""
    chosen = [
        f"tests/envs/{'wrappers' if name == 'stacks' else 'families'}/test_{name}.py",
        "-k",
        "not Taxi and not Cliff and not 8x8 and not snapshot",
    ]
    old = {"PYTHONPATH": str(ROOT / "build/old-gymnasium")}
    finish(start(["-m", "pytest", "-qx", "-p", "no:cacheprovider", *chosen], ROOT, old))


@pytest.mark.slow
@pytest.mark.release
def test_sb3s_wrappers_classes_and_checkpoints_work_on_the_oldest_sb3(tmp_path):
    old = {"PYTHONPATH": str(ROOT / "build/old-gymnasium")}
    assert run_script(tmp_path, "import stable_baselines3 as sb3; print(sb3.__version__)", old)[0].strip() == "2.6.0"
    files = [f"tests/client/faces/test_{name}.py" for name in ("vec_wrappers", "serial", "checkpoints")]
    # That one test counts on the newest Gymnasium's env checker.
    chosen = [*files, "-m", "not slow and not venv_only", "-k", "not usual_step"]
    finish(start(["-m", "pytest", "-qx", "-p", "no:cacheprovider", *chosen], ROOT, old))

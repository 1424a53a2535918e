"""What the replaced class accepts, ours accepts, though it is outside the env's spaces or Gymnasium's API."""

import contextlib
import copy
import functools
from multiprocessing import connection

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium
from envring import sb3
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import Ballast, memory_limit
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from stable_baselines3.common import vec_env
from toy_envs import Faulty, Sampled

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning", "ignore::DeprecationWarning")


class Watched(vec_env.SubprocVecEnv):
    """Raises if a worker has died of its env's error, where SB3's class may wait for ever."""

    def step_wait(self):
        for remote, process in zip(self.remotes, self.processes, strict=True):
            if remote not in connection.wait([remote, process.sentinel]):
                raise EOFError
        return super().step_wait()


PAIRS = {
    "async": (envring.AsyncVectorEnv, gym.vector.AsyncVectorEnv),
    "sync": (envring.SyncVectorEnv, gym.vector.SyncVectorEnv),
    "subproc": [functools.partial(cls, start_method="fork") for cls in (sb3.SubprocVecEnv, Watched)],
    "dummy": (sb3.DummyVecEnv, vec_env.DummyVecEnv),
}
CLASSES = st.sampled_from(list(PAIRS))
SPACES = st.sampled_from([
    spaces.Box(-1, 1, (2,)), spaces.Box(0, 9, (2, 1), np.uint8), spaces.Box(0, 9, (), np.int32), spaces.Discrete(3),
    spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3]),
])  # fmt: skip
DTYPES = st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, np.uint8, np.uint64, np.bool_])


def values(shapes):
    """Two of one form, from inside and outside any space."""
    pairs = arrays.arrays(DTYPES, st.sampled_from([(2, *shape) for shape in shapes]), elements=None)
    small = pairs.map(lambda pair: np.nan_to_num(pair).clip(-3 * (pair.dtype.kind in "if"), 20).astype(pair.dtype))
    return small.flatmap(lambda pair: st.sampled_from([pair, list(pair), pair.tolist()]))


def stop(envs):
    """Ends a replaced class whose worker has raised, which its own close() cannot."""
    for process in getattr(envs, "processes", ()):
        process.kill()
        process.join()
    envs.closed = True


def assert_takes_what_the_original_takes(name, env_fns, program):
    """Returns whether the original took it."""
    ours, theirs = PAIRS[name]
    envs = theirs(env_fns)
    try:
        expected = program(envs)
    except Exception:
        return False
    finally:
        stop(envs)
    with contextlib.closing(ours(env_fns)) as envs:
        assert_same(program(envs), expected)
    return True


def reset(envs):
    if isinstance(envs, vec_env.VecEnv):
        envs.seed(0)
        return envs.reset()
    return envs.reset(seed=0)


@settings(max_examples=80)
@given(
    CLASSES, SPACES, values([(), (1,), (2,), (3,), (2, 1), (3, 2)]) | st.just([None, "left"]) | st.just([{}, (1, [])])
)
def test_an_env_of_the_users_gets_any_action_unchanged(name, space, actions):
    env_fns = [functools.partial(Sampled, spaces.Discrete(2), space)] * 2
    assert assert_takes_what_the_original_takes(name, env_fns, lambda envs: (reset(envs), envs.step(actions)))


@settings(max_examples=70)
@given(
    CLASSES,
    st.sampled_from(["Pendulum-v1", "Acrobot-v1", "CartPole-v1", "MountainCarContinuous-v0", "Swimmer-v5"]),
    st.sampled_from([lambda env: env, gym.wrappers.NormalizeReward]),
    values([(), (1,), (2,), (1, 1)]),
)
def test_a_native_env_takes_the_actions_that_its_python_class_takes(name, env_id, wrap, actions):
    def program(envs):
        return reset(envs), envs.step(actions), envs.step(np.ones_like(np.stack([space.sample()] * 2)))

    space = gym.make(env_id).action_space
    assert_takes_what_the_original_takes(name, [lambda: wrap(gym.make(env_id))] * 2, program)


@settings(max_examples=100)
@given(CLASSES, SPACES, st.booleans(), values([(), (1,), (2,), (1, 2), (2, 1)]))
def test_observations_are_cast_as_by_the_class_of_the_same_name(name, space, in_a_dict, observations):
    def make(value):
        if in_a_dict:
            return Sampled(spaces.Dict(key=space), transform=lambda _: {"key": value})
        return Sampled(space, transform=lambda _: value)

    env_fns = [functools.partial(make, value) for value in observations]
    assert_takes_what_the_original_takes(name, env_fns, lambda envs: [reset(envs), *map(envs.step, [[0, 0]] * 4)])


@pytest.mark.parametrize(
    ("env_id", "actions"),
    [
        ("Acrobot-v1", np.array([-1, 2])),
        ("Pendulum-v1", np.ones((2, 3), np.float32)),
        ("Swimmer-v5", np.full((2, 2), 20, np.int8)),
        ("Swimmer-v5", np.ones((2, 2), np.int64)),
    ],
)
def test_odd_actions_that_gymnasiums_envs_are_known_to_take(env_id, actions):
    env_fns = [lambda: gym.make(env_id)] * 2
    assert assert_takes_what_the_original_takes("async", env_fns, lambda envs: (reset(envs), envs.step(actions)))


@pytest.mark.parametrize("unused", [None, -1, 0.5, "none"])
def test_an_env_that_is_being_reset_ignores_its_action_and_stays_native(own, unused):
    env_fns = [lambda steps=steps: gym.make("CartPole-v1", max_episode_steps=steps) for steps in (1, 9)]
    ours, theirs = (own(cls(env_fns)) for cls in PAIRS["async"])
    results = [(reset(envs), envs.step([0, 0]), envs.step([unused, 1]), envs.step([1, 1])) for envs in (ours, theirs)]
    assert_same(*results)
    assert "in the threads of" in ours.explain() and ours.backend == "native"


class Objectives(Faulty):
    def __init__(self, length, shape, flags=lambda flag: flag):
        super().__init__(length)
        self.shape, self.flags = shape, flags

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, np.full(self.shape, reward, np.float32), self.flags(terminated), self.flags(truncated), info


@pytest.mark.parametrize(
    ("mode", "keywords"),
    [
        ("SameStep", {"shape": (1,)}),
        ("SameStep", {"shape": (2, 3), "flags": lambda flag: np.array([flag])}),
        ("Disabled", {"shape": (2,), "flags": lambda flag: np.array([flag, False])}),
    ],
)
def test_rewards_and_flags_may_be_arrays(own, mode, keywords):
    env_fns = [functools.partial(Objectives, length, **keywords) for length in (2, 3)]
    results = []
    for cls in PAIRS["async"]:
        envs = own(cls(env_fns, autoreset_mode=mode))
        results.append([reset(envs), *(envs.step([0, 0]) for _ in range(4))])
    assert_same(*results)


def test_an_env_that_is_being_reset_has_a_row_of_zeros_among_vector_rewards(own):
    envs = own(envring.AsyncVectorEnv([functools.partial(Objectives, length, (2,)) for length in (1, 3)]))
    envs.reset(), envs.step([0, 0])
    assert envs.step([0, 0])[1].tolist() == [[0, 0], [2, 2]]


class Bare:
    """No base class, no attributes of its own but by slots, and a `spec` that is not Gymnasium's."""

    __slots__ = ("steps",)
    metadata, render_mode = {}, None
    observation_space = action_space = spaces.Discrete(9)

    def spec(self):
        return "its own"

    def reset(self, seed=None, options=None):
        self.steps = 0
        return 0, {"seed": seed or 0}

    def step(self, action):
        self.steps += 1
        return self.steps, float(action), self.steps == 3, False, {}

    def close(self):
        pass


class OwnSpec(Faulty):
    def __init__(self):
        super().__init__()
        self.spec, self.action_space = {"robot": "arm"}, spaces.Discrete(1)


@pytest.mark.parametrize("name", ["async", "sync"])
@pytest.mark.parametrize("make", [Bare, OwnSpec, lambda: gym.wrappers.NormalizeReward(OwnSpec())])
def test_an_env_need_not_be_as_gymnasium_would_have_it(own, name, make):
    ours, theirs = (own(cls([make] * 2)) for cls in PAIRS[name])
    assert play_gymnasium(ours, theirs, 12) and "Python" in ours.explain()


def test_calls_and_a_memory_limit_reach_an_env_with_no_base_class(own):
    envs = own(envring.AsyncVectorEnv([Bare], max_worker_memory=(limit := memory_limit())))
    envs.set_attr("steps", Ballast(limit))
    envs.reset()
    envs.set_attr("steps", 2)
    assert envs.step([0])[2].all() and envs.call("spec") == ("its own",)
    assert envs.stats()["workers"][0]["restarts"] == 1


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("name", ["async", "sync"])
@pytest.mark.parametrize("env_id", ["Hopper-v5", "FrozenLake-v1"])
def test_a_subclass_batches_infos_and_checks_spaces_in_its_own_way(own, name, mode, env_id):
    class Mixin:
        def _add_info(self, infos, info, env):
            return {**infos, env: copy.deepcopy(info), "order": [*infos.get("order", ()), (env, list(info))]}

        def _check_spaces(self):
            self.checked = True

    env_fns = [lambda: gym.make(env_id, max_episode_steps=3)] * 2
    ours, theirs = (own(type("Own", (Mixin, cls), {})(env_fns, autoreset_mode=mode)) for cls in PAIRS[name])
    assert hasattr(ours, "checked") == hasattr(theirs, "checked")
    assert play_gymnasium(ours, theirs, 7)

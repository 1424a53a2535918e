"""Python envs give what the replaced classes give, for any spaces, infos and order of calls."""

import collections
import contextlib
import copy
import functools

import envring
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, play_sb3
from envring.sb3 import SubprocVecEnv
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common import vec_env
from toy_envs import Faulty, Sampled

N = 3
FIXED = st.sampled_from([
    spaces.Box(-1, 1, (2, 3)), spaces.Box(-1, 1, (), np.float64), spaces.Box(-1, 1, (2,), np.float16),
    spaces.Box(0, 255, (40, 90, 3), np.uint8), spaces.Box(0, 1, (2,), np.bool_), spaces.Box(0, 1, (0,)),
    spaces.Discrete(3, start=-1), spaces.Discrete(4, dtype=np.int16), spaces.MultiDiscrete([2, 5]),
    spaces.MultiBinary([2, 2]),
])  # fmt: skip
VARIABLE = st.sampled_from([
    spaces.Text(9), spaces.Sequence(spaces.Discrete(3)), spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True),
    spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))]),
    spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(2)),
])  # fmt: skip


def containers(inner):
    dicts = st.dictionaries(st.sampled_from("zab"), inner, min_size=1).map(lambda d: spaces.Dict(d, sort_keys=False))
    return dicts | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)


SPACES = st.recursive(FIXED | VARIABLE, containers, max_leaves=4)
NUMBERS = st.sampled_from(
    [0, -7, 1.5, True, np.float32(0.1), np.float64(0.3), np.int8(2), np.float16(1), np.bool_(True)]
)
REWARDS = st.lists(NUMBERS | st.sampled_from([2**60 + 1, np.array(0.5)]), min_size=1, max_size=3)
# Each key keeps a kind of value, since Gymnasium raises if it changes.
INFOS = st.lists(
    st.fixed_dictionaries(
        {},
        optional={
            "number": NUMBERS,
            "array": st.sampled_from([np.arange(3), np.ones(3, np.float32), np.arange(6.0)[::2]]),
            "odd": st.sampled_from([None, "text", "\ud800", b"bytes", [1, (2.0, None)], {1, 2}, "x" * 5000]),
            "nested": st.dictionaries(st.sampled_from("ab"), NUMBERS),
            7: st.just(1),
        },
    ),
    min_size=1,
    max_size=3,
)
CALLS = st.lists(st.sampled_from(["step"] * 8 + ["reset", "seed", "mask", "options", "attribute"]), max_size=25)
WORKERS = st.sampled_from([1, 2, None])


@contextlib.contextmanager
def both(ours, theirs):
    with contextlib.closing(ours), contextlib.closing(theirs):
        yield lambda call: assert_same(call(ours), call(theirs))


@settings(max_examples=80)
@given(SPACES, SPACES, REWARDS, INFOS, st.sampled_from(AutoresetMode), WORKERS, CALLS)
def test_gymnasium_face_equals_sync_vector_env(observations, actions, rewards, infos, mode, workers, calls):
    env_fns = [functools.partial(Sampled, observations, actions, rewards, infos)] * N
    theirs = SyncVectorEnv(env_fns, autoreset_mode=mode)
    ours = envring.AsyncVectorEnv(env_fns, autoreset_mode=mode, workers=workers)
    theirs.action_space.seed(0)
    with both(ours, theirs) as same:
        same(lambda envs: envs.reset(seed=1))
        for i, call in enumerate(calls):
            if call == "step":
                action = theirs.action_space.sample()
                same(lambda envs, action=action: envs.step(action))
                ended = theirs._autoreset_envs.copy()
                if mode == AutoresetMode.DISABLED and ended.any():
                    same(lambda envs, ended=ended: envs.reset(options={"reset_mask": ended}))
            elif call == "attribute":
                same(lambda envs, i=i: (envs.set_attr("note", [i, None, "x"]), envs.get_attr("note")))
            else:
                mask = {"reset_mask": np.arange(N) != i % N}
                keywords = {"seed": {"seed": [i, None, 0]}, "mask": {"options": mask}, "options": {"options": {"a": i}}}
                chosen = keywords.get(call, {})
                same(lambda envs, chosen=chosen: envs.reset(**copy.deepcopy(chosen)))


@settings(max_examples=50)
@given(st.recursive(FIXED | st.just(spaces.Text(5)), containers, max_leaves=3), FIXED, REWARDS, INFOS, WORKERS, CALLS)
def test_sb3_face_equals_subproc_vec_env(observations, actions, rewards, infos, workers, calls):
    if any(
        isinstance(inner, spaces.Tuple)
        for inner in getattr(observations, "values", lambda: getattr(observations, "spaces", ()))()
    ):
        observations = spaces.Dict(inner=spaces.Dict(deep=observations))  # SB3 cannot stack a ragged tuple
    env_fns = [functools.partial(Sampled, observations, actions, rewards, infos)] * N
    actions.seed(0)
    with both(SubprocVecEnv(env_fns, "fork", workers=workers), vec_env.SubprocVecEnv(env_fns, "fork")) as same:
        same(lambda envs: (envs.seed(1), envs.reset()))
        for i, call in enumerate(calls):
            if call == "step":
                batch = [actions.sample() for _ in range(N)]
                batch = batch if i % 3 else np.stack(batch)
                same(lambda envs, batch=batch: envs.step(batch))
            elif call == "attribute":
                same(
                    lambda envs, i=i: (
                        envs.set_attr("note", i, [0, -1]),
                        envs.get_attr("note", [2, 0, 0]),
                        envs.has_attr("note"),
                    )
                )
            elif call == "options":
                same(lambda envs, i=i: envs.set_options([{"a": i}, {}, {"b": None}]))
            else:
                same(lambda envs, i=i, call=call: envs.seed(i) if call == "seed" else envs.reset())
            same(lambda envs: envs.reset_infos)


@pytest.mark.parametrize(
    ("space", "transform"),
    [
        (spaces.Box(0, 1, (2,)), lambda obs: obs.astype(np.float64) / 3),
        (spaces.Box(0, 1, (2,)), np.ndarray.tolist),
        (spaces.Box(0, 1, (2, 3)), np.asfortranarray),
        (spaces.Discrete(5), int),
        (
            spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 1, (1,))),
            lambda obs: collections.OrderedDict(obs, extra=1),
        ),
    ],
)
def test_casts_an_observation_only_as_the_replaced_class_does(own, space, transform):
    env_fns = [lambda: Sampled(space), lambda: Sampled(space, transform=transform)]
    assert play_sb3(own(SubprocVecEnv(env_fns, "fork")), own(vec_env.SubprocVecEnv(env_fns, "fork")), 20)
    mode = {"autoreset_mode": AutoresetMode.SAME_STEP}
    assert play_gymnasium(own(envring.AsyncVectorEnv(env_fns, **mode)), own(SyncVectorEnv(env_fns, **mode)), 20)


class OddFlags(gym.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, np.array([reward]), int(terminated), int(truncated), collections.defaultdict(int, info)


def test_sb3_face_keeps_array_rewards_integer_flags_and_dict_subclasses(own):
    env_fns = [lambda: OddFlags(Sampled(spaces.Discrete(2)))] * 2
    assert play_sb3(own(SubprocVecEnv(env_fns, "fork")), own(vec_env.SubprocVecEnv(env_fns, "fork")), 20)


@pytest.mark.parametrize("env_id", ["LunarLander-v3", "FrozenLake-v1", "Blackjack-v1", "Hopper-v5"])
def test_gymnasiums_envs_are_packed_and_give_the_same_numbers(own, env_id):
    wrappers = [gym.wrappers.NormalizeReward, gym.wrappers.FlattenObservation]
    ours = own(envring.make_vec(env_id, 9, wrappers=wrappers))
    assert ours.backend == ("python" if env_id in ("FrozenLake-v1", "Blackjack-v1") else "native")  # by their spaces
    assert len(ours.stats()["workers"]) == min(9, envring._core.usable_cores())
    assert play_gymnasium(ours, own(gym.make_vec(env_id, 9, "sync", wrappers=wrappers)), 120)


def test_an_unknown_env_gets_a_process_to_itself_wherever_it_is(own):
    class Mine(gym.Wrapper):
        pass

    def cart():
        return gym.make("CartPole-v1")

    shared = cart()
    for env_fns in ([Faulty] * 5, [cart] * 4 + [lambda: Mine(cart())], [lambda: shared] * 5):
        envs = own(envring.AsyncVectorEnv(env_fns, context="fork", backend="python"))
        assert [worker["envs"] for worker in envs.stats()["workers"]] == [[env] for env in range(5)]


def test_infos_arrive_at_any_size_and_when_a_key_changes_type(own):
    large = np.arange(2_000_000.0)
    loop = []
    loop.append(loop)
    infos = [{"key": 1.5, "large": large, "nest": {"a": 1}}, {"key": "text", "nest": 2, "loop": loop}]
    envs = own(envring.AsyncVectorEnv([lambda info=info: Sampled(spaces.Discrete(2), infos=[info]) for info in infos]))
    for info in (envs.reset()[1], envs.step([0, 0])[4]):
        assert list(info["key"]) == [1.5, "text"] and list(info["nest"]) == [{"a": 1}, 2]
        assert np.array_equal(info["large"][0], large) and list(info["_large"]) == [True, False]
        assert info["loop"][1][0] is info["loop"][1]


@pytest.mark.parametrize("backend", ["native", "python"])
def test_what_was_returned_never_changes(own, backend):
    envs = own(envring.make_vec("HalfCheetah-v5", 2, backend=backend))
    envs.reset(seed=0)
    result = envs.step(envs.action_space.sample())
    kept = copy.deepcopy(result)
    envs.step(envs.action_space.sample())
    assert_same(result, kept)
    assert all(array.flags.writeable and array.flags.owndata for array in result[:4])


def test_spaces_that_differ_are_handled_as_gymnasium_handles_them(own):
    env_fns = [lambda high=high: Sampled(spaces.Box(0, high, (2,))) for high in (1, 2)]
    with pytest.raises(RuntimeError, match=r"observation_mode='different'.*env 1"):
        envring.AsyncVectorEnv(env_fns)
    mode = {"observation_mode": "different"}
    play_gymnasium(own(envring.AsyncVectorEnv(env_fns, **mode)), own(SyncVectorEnv(env_fns, **mode)), 5)
    with pytest.raises(RuntimeError, match="action space of env 1"):
        envring.AsyncVectorEnv([lambda n=n: Sampled(spaces.Discrete(2), spaces.Discrete(n)) for n in (2, 3)])


def test_very_many_info_keys_in_any_order(own):
    keys = [(f"key {number}", number if number % 7 else str(number)) for number in range(3000)]
    infos = [dict(keys), dict(keys[::-1]), dict(keys[::3])]
    env_fns = [lambda: Sampled(spaces.Discrete(2), infos=infos)] * 3
    play_gymnasium(own(envring.AsyncVectorEnv(env_fns)), own(gym.vector.SyncVectorEnv(env_fns)), 3)

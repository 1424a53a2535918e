"""Our DummyVecEnv and SyncVectorEnv keep real envs in the trainer, which users edit, copy and keep."""

import copy
import gc
import inspect
import pickle
import pickletools
import sys
import weakref
from unittest import mock

import cloudpickle
import envring
import gymnasium as gym
import mujoco
import numpy as np
import pytest
import stacks
from compare import assert_same, play_gymnasium, play_sb3
from envring._envs.wrappers import formulas
from envring.sb3 import DummyVecEnv, make_vec_env
from gymnasium import wrappers as w
from gymnasium.envs.classic_control import CartPoleEnv, pendulum
from gymnasium.wrappers import utils
from helpers import PROBE_ENV, run_script
from stable_baselines3.common import vec_env

LIMIT = 0.5


def both(own, make, n=2):
    return own(envring.SyncVectorEnv([make] * n)), own(gym.vector.SyncVectorEnv([make] * n))


def python_steps(envs):
    """The classes whose own step() runs in one step of the envs."""
    ran = set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("step", "observation", "action", "reward", "_get_obs"):
            ran.add(type(frame.f_locals["self"]).__name__)

    action = envs.action_space.sample()
    sys.setprofile(note)
    try:
        envs.step(action)
    finally:
        sys.setprofile(None)
    return ran - {"SyncVectorEnv"}


@pytest.mark.parametrize("name", stacks.NATIVE)
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "HalfCheetah-v5"])
def test_a_usual_step_of_a_native_stack_runs_no_python(own, env_id, name):
    envs = own(envring.SyncVectorEnv([lambda: stacks.make(env_id, [name])]))
    envs.reset(seed=0)
    assert "PassiveEnvChecker" in python_steps(envs) & python_steps(envs)
    assert python_steps(envs) == set()


def test_only_the_users_layer_runs_in_python_while_it_changes_attributes(own):
    envs = own(
        envring.SyncVectorEnv([lambda: stacks.make("HalfCheetah-v5", ["NormalizeReward", "Wind", "ClipAction"])])
    )
    envs.reset(seed=0)
    assert [python_steps(envs) for _ in range(3)][-1] == {"Wind"}
    assert envs.backend == "python" and "Python: the wrapper Wind has no native layer" in envs.explain()


@pytest.mark.parametrize(
    "change",
    [
        lambda patch, env: patch.setattr(pendulum, "angle_normalize", lambda angle: angle / 2),
        lambda patch, env: patch.setattr(pendulum.PendulumEnv, "_get_obs", lambda self: np.ones(3, np.float32)),
        lambda patch, env: patch.setattr(gym.ObservationWrapper, "step", gym.Wrapper.step),
        lambda patch, env: patch.setattr(utils.RunningMeanStd, "update", lambda self, x: None),
        lambda patch, env: patch.setattr(stacks, "SCALE", 3),
        lambda patch, env: setattr(env, "func", abs),
        lambda patch, env: setattr(core := env.unwrapped, "__dict__", {**vars(core), "g": 3.0}),
        lambda patch, env: (delattr(core := env.unwrapped, "isopen"), setattr(core, "_get_obs", lambda: np.ones(3))),
        lambda patch, env: setattr(env.func, "__code__", (lambda r: r + 5).__code__),
        lambda patch, env: setattr(env.env, "observation", lambda observation: -observation),
        lambda patch, env: setattr(env.env.obs_rms, "update", lambda x: None),
        lambda patch, env: setattr(env.env, "env", w.ClipReward(env.env.env, -1, 0)),
        lambda patch, env: env.unwrapped.action_space.low.fill(-0.1),
        lambda patch, env: setattr(
            env.unwrapped,
            "__class__",
            type("Calm", (pendulum.PendulumEnv,), {"_get_obs": lambda _: np.zeros(3, np.float32)}),
        ),
    ],
)
def test_a_change_in_the_middle_of_a_run_takes_effect_at_once(own, monkeypatch, change):
    ours, theirs = both(own, lambda: stacks.make("Pendulum-v1", ["ClipAction", "NormalizeObservation", "scale"]))
    play_gymnasium(ours, theirs, 5)
    assert ours.backend == "native"
    for env in (*ours.envs, *theirs.envs):
        change(monkeypatch, env)
    assert play_gymnasium(ours, theirs, 15)


def test_a_list_that_is_changed_in_place_and_a_new_model_take_effect(own):
    ours, theirs = both(own, lambda: gym.make("Hopper-v5", healthy_z_range=[0.7, 9]))
    play_gymnasium(ours, theirs, 5)
    for first, second in (envs.envs for envs in (ours, theirs)):
        first.unwrapped._healthy_z_range[0] = 1.24
        core = second.unwrapped
        core.model = copy.copy(core.model)
        core.model.opt.gravity[2], core.data = -1, mujoco.MjData(core.model)
    assert play_gymnasium(ours, theirs, 30) and ours.backend == "native"


def test_a_mujoco_callback_is_called_and_its_error_arrives(own):
    envs = own(envring.SyncVectorEnv([lambda: gym.make("Hopper-v5", disable_env_checker=True)]))
    envs.reset()
    mujoco.set_mjcb_control(lambda model, data: 1 / 0)
    try:
        with pytest.raises(ZeroDivisionError):
            envs.step(envs.action_space.sample())
    finally:
        mujoco.set_mjcb_control(None)


def test_errors_and_warnings_are_the_envs_own(own):
    envs = own(DummyVecEnv([lambda: w.NormalizeReward(gym.make("CartPole-v1"))]))
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(np.zeros(1, int))
    envs.reset()
    envs.step(np.zeros(1, int)), envs.step(np.zeros(1, int))
    with pytest.raises(AssertionError, match="invalid"):
        envs.step(np.full(1, 2))
    envs.envs[0].discounted_reward[0] = 1e300
    with pytest.warns(RuntimeWarning, match="overflow"):
        envs.step(np.zeros(1, int))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_a_copy_goes_on_by_itself(own, duplicate):
    ours, theirs = (cls([CartPoleEnv] * 2) for cls in (DummyVecEnv, vec_env.DummyVecEnv))
    play_sb3(own(ours), theirs, 3)
    copied = own(duplicate(ours))
    assert type(copied) is DummyVecEnv and copied.backend == "native"
    expected = theirs.step(np.ones(2, int))
    assert_same(copied.step(np.ones(2, int)), expected)
    assert_same(ours.step(np.ones(2, int)), expected)


def test_a_copy_of_one_env_is_free_of_envring(own):
    env = own(DummyVecEnv([CartPoleEnv])).envs[0]
    env.reset(seed=0)
    before = env.state.copy()
    clone = CartPoleEnv()
    vars(clone).update(vars(env))
    for other in (copy.copy(env), clone, copy.deepcopy(env.step).__self__):
        other.step(0)
    assert_same(env.state, before)
    assert b"envring" not in pickle.dumps((env, env.step))
    expected = CartPoleEnv.step(copy.copy(env), 0)
    vars(env).update(copy.deepcopy(vars(env)))
    assert_same(weakref.WeakMethod(env.step)()(action=0), expected)
    assert list(inspect.signature(env.step).parameters) == ["action"]


def test_the_env_that_was_given_is_kept_as_it_is():
    env = stacks.single_file_ppo("Pendulum-v1")
    names = list(vars(env))
    envs = DummyVecEnv([lambda: env])
    assert envs.envs[0] is env and isinstance(envs, vec_env.DummyVecEnv) and list(vars(env)) == names


def test_a_class_is_as_before_once_its_envs_are_closed(tmp_path):
    run_script(
        tmp_path,
        """
        import envring, gymnasium as gym
        from gymnasium.envs.classic_control import PendulumEnv
        before = [dict(vars(cls)) for cls in (PendulumEnv, gym.wrappers.ClipAction)]
        first, second = (envring.SyncVectorEnv([lambda: gym.wrappers.ClipAction(PendulumEnv())]) for _ in range(2))
        first.close()
        assert vars(PendulumEnv)["step"] is not before[0]["step"] and "step" in vars(gym.wrappers.ClipAction)
        second.close()
        assert [dict(vars(cls)) for cls in (PendulumEnv, gym.wrappers.ClipAction)] == before
        """,
    )


def test_a_step_can_be_mocked_and_pickled(own):
    envs = own(envring.SyncVectorEnv([lambda: w.ClipAction(pendulum.PendulumEnv())]))
    envs.reset()
    for cls in (pendulum.PendulumEnv, w.ClipAction):
        with mock.patch.object(cls, "step", autospec=True, side_effect=cls.step) as spy:
            envs.step(envs.action_space.sample())
        assert spy.call_count == 1
    # Not a search of the bytes, which hold the paths of source files, and so the name of the clone's folder.
    packages = {str(name).partition(".")[0] for _, name, _ in pickletools.genops(cloudpickle.dumps(envs.envs[0].step))}
    assert envs.backend == "native" and "gymnasium" in packages and "envring" not in packages


def test_envs_that_are_never_closed_are_collected():
    envs = DummyVecEnv([stacks.single_file_ppo])
    core = weakref.ref(envs.envs[0].unwrapped)
    core().owner = envs
    del envs
    gc.collect()
    assert core() is None


def test_backend_python_leaves_the_envs_alone_and_native_insists(own):
    envs = own(envring.SyncVectorEnv([CartPoleEnv], backend="python"))
    assert envs.backend == "python" and envs.reset() and python_steps(envs) == {"CartPoleEnv"}
    with pytest.raises(ValueError, match="CarRacing-v3 has no native env"):
        make_vec_env("CarRacing-v3", vec_env_cls=vec_env.DummyVecEnv, backend="native")


def test_unusual_infos_are_batched_and_copied_as_before(own):
    class Talker(CartPoleEnv):
        def step(self, action):
            *result, _ = super().step(action)
            info = {"a": (1, 0.5)[action], "b": np.bool_(action), "c": {"d": [action]}, "e": np.float32(2), 3: "x"}
            return *result, info if self.state[0] > 0 else {"e": np.float32(1), "f": np.arange(2)}

    assert play_gymnasium(*both(own, Talker, 5), 40)
    assert play_sb3(own(DummyVecEnv([Talker] * 5)), vec_env.DummyVecEnv([Talker] * 5), 40)


def test_a_plug_in_runs_in_the_trainer_too(own):
    keywords = {"n_envs": 2, "seed": 0, "env_kwargs": {"obedient": False}}
    serial, pool = (
        own(make_vec_env(PROBE_ENV, vec_env_cls=DummyVecEnv, **keywords)),
        own(make_vec_env(PROBE_ENV, **keywords)),
    )
    assert serial.backend == "native"
    assert_same(serial.reset(), pool.reset())
    assert_same(serial.step(np.zeros(2, int))[0], pool.step(np.zeros(2, int))[0])
    with pytest.raises(ValueError, match="does not fit"):
        serial.step(np.full(2, 9))


def in_place(x):
    x *= 2
    return x


GAINS = np.ones(3)


@pytest.mark.parametrize(
    ("function", "proven"),
    [
        (lambda x: np.clip(x, -LIMIT, LIMIT), True),
        (lambda x: np.clip(x, a_min=0, a_max=None) / 255, True),
        (lambda x: (GAINS * x).clip(max=np.inf), True),
        (lambda x: x * np.float32(0.3), True),
        (lambda x: np.float32(x) * 2, False),
        (lambda x: 2 * GAINS * x, False),
        (lambda x: x * x, False),
        (lambda x: 1 / x, False),
        (lambda x: x if LIMIT else -x, False),
        (lambda x: x + np.random.random(), False),
        (lambda x: print() or x + 1, False),
        (lambda x: np.clip(x, 0, 1, x), False),
        (in_place, False),
        (np.sign, False),
    ],
)
def test_only_clips_and_scalings_are_proven(function, proven, capsys):
    assert (formulas.prove(function, []) is not None) == proven
    assert capsys.readouterr().out == ""

"""Kwargs for each env, and parameters that change between episodes, against Gymnasium's envs."""

import copy
import functools
import os
import signal
import types

import envring
import envring.sb3
import gymnasium as gym
import mujoco
import numpy as np
import pytest
from compare import assert_same, play_gymnasium, play_sb3, random_actions
from helpers import PROBE_ENV, worker_pids
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv
from toy_envs import Faulty

EACH = [{"ctrl_cost_weight": 0.5}, {}, {"frame_skip": 2, "max_episode_steps": 7}]
ENV_FNS = [functools.partial(gym.make, "Hopper-v5", **{"healthy_reward": 2, **own}) for own in EACH]


@pytest.mark.parametrize("backend", ["native", "python"])
def test_each_env_gets_its_own_kwargs(own, backend):
    ours = own(envring.make_vec("Hopper-v5", 3, per_env_kwargs=EACH, healthy_reward=2, backend=backend))
    assert play_gymnasium(ours, own(gym.vector.SyncVectorEnv(ENV_FNS)), 40)
    assert ours.get_attr("frame_skip") == (4, 4, 2)


def test_so_it_does_through_sb3s_face(own):
    ours = own(
        envring.sb3.make_vec_env(
            "Hopper-v5", 3, env_kwargs={"healthy_reward": 2}, per_env_kwargs=EACH, vec_env_cls=envring.sb3.SubprocVecEnv
        )
    )
    theirs = own(SubprocVecEnv([lambda make=make: Monitor(make()) for make in ENV_FNS], "fork"))
    assert ours.backend == "native" and play_sb3(ours, theirs, 40)


def test_so_it_does_in_a_plug_in_and_from_a_config_file(own, serve, tmp_path):
    (tmp_path / "pools.toml").write_text(
        f'[pools.p]\nenv = "{PROBE_ENV}"\nnum_envs = 2\nkwargs.length = 3\nper_env_kwargs = [{{ length = 1 }}, {{}}]'
    )
    serve("pools.toml")
    envs = own(envring.make_vec(PROBE_ENV, 2, length=3, per_env_kwargs=[{"length": 1}, {}], name="p"))
    envs.reset()
    assert envs.step(np.zeros(2, int))[2].tolist() == [True, False]
    with pytest.raises(ValueError, match="list of 2 dicts"):
        envring.make_vec("CartPole-v1", 2, per_env_kwargs=[{}])


class Randomised(gym.Wrapper):
    """What a user would write in Python."""

    pending = None

    def reset(self, **keywords):
        core = self.unwrapped
        for name, value in (self.pending or {}).items():
            if not hasattr(core, "model"):
                setattr(core, name, float(value))
            else:
                getattr(core.model.opt if name == "gravity" else core.model, name)[:] = value
                mujoco.mj_setConst(core.model, mujoco.MjData(core.model))
        if hasattr(core, "masspole"):
            core.total_mass, core.polemass_length = core.masspole + core.masscart, core.masspole * core.length
        return super().reset(**keywords)


@pytest.mark.parametrize(
    "env_id", ["Hopper-v5", "Pusher-v5", "Humanoid-v4", "CartPole-v1", "Pendulum-v1", "Acrobot-v1", "MountainCar-v0"]
)
def test_parameters_change_at_the_next_reset_and_travel_in_snapshots(own, env_id):
    keywords = {"max_episode_steps": 15}
    ours, heir = (own(envring.make_vec(env_id, 3, backend="native", **keywords)) for _ in range(2))
    theirs = own(gym.make_vec(env_id, 3, "sync", wrappers=[Randomised], **keywords))
    rng, original = np.random.default_rng(0), ours.get_parameters()
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for step in range(70):
        if step in (5, 25):
            values = {name: rows[:2] * rng.uniform(0.7, 1.3, rows[:2].shape) for name, rows in original.items()}
            ours.set_parameters([2, 0], **values)
            for row, env in enumerate([2, 0]):
                theirs.envs[env].pending = {name: rows[row] for name, rows in values.items()}
        if step == 5:
            assert_same(ours.get_parameters(), original)
        if step == 26:  # with one change made, and one to come
            heir.restore(ours.snapshot())
            ours = heir
        actions = random_actions(ours.action_space, rng)
        assert_same(ours.step(actions), theirs.step(actions), f"step {step}")
    assert_same(ours.get_parameters([2, 0]), values)


def test_a_bad_parameter_is_refused_at_once_and_changes_nothing(own):
    envs = own(envring.make_vec("Hopper-v5", 2))
    before = envs.get_parameters()
    for keywords, cause in [
        ({"mass": 1}, "no parameter 'mass'.*body_mass"),
        ({"gravity": -9.81}, r"shape \(3,\) or \(2, 3\)"),
        ({"gravity": [[0, 0, -1], [0, 0, np.nan]]}, "env 1: 'gravity' must be finite"),
        ({"gravity": [0, 0, -1], "body_mass": -before["body_mass"]}, "at least"),
        ({"env_ids": [2], "gravity": [0, 0, -1]}, "from 0 to 1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            envs.set_parameters(**keywords)
    envs.reset()
    assert_same(envs.get_parameters(), before)


def test_parameters_outlive_a_restart(own):
    envs = own(envring.make_vec("Pendulum-v1", 2, on_failure="restart"))
    envs.set_parameters([False, True], g=1.5)
    envs.reset()
    os.kill(worker_pids(envs)[0], signal.SIGKILL)
    with pytest.warns(RuntimeWarning, match="restarted"):
        assert envs.step(np.zeros((2, 1)))[3].all()
    assert envs.get_parameters()["g"].tolist() == [10, 1.5]


class OwnRobot(gym.Env):
    """Its model is two attributes away, and it has no base class of Gymnasium's MuJoCo envs."""

    observation_space = action_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self):
        model = mujoco.MjModel.from_xml_string(
            '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
        )
        self.sim = types.SimpleNamespace(model=model, data=mujoco.MjData(model))

    def reset(self, *, seed=None, options=None):
        mujoco.mj_resetData(self.sim.model, self.sim.data)
        return np.zeros(1), {}

    def step(self, action):
        mujoco.mj_step(self.sim.model, self.sim.data)
        return self.sim.data.qacc[2:3].copy(), 0.0, False, self.sim.data.time > 0.005, {}


CLASSES = [envring.AsyncVectorEnv, envring.SyncVectorEnv, envring.sb3.SubprocVecEnv, envring.sb3.DummyVecEnv]


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize("form", [np.array, list])
def test_any_class_sets_the_model_of_a_users_own_env_at_its_next_reset(own, cls, form):
    envs, heir = (own(cls([lambda: Randomised(OwnRobot())] * 2)) for _ in range(2))
    envs.reset()
    envs.set_parameters([1], gravity=[0, 0, -2])
    heir.restore(envs.snapshot(), allow_pickle=True)
    for pool in (envs, heir):
        seen = [pool.step(form(np.zeros((2, 1))))[0][:, 0].round(6).tolist() for _ in range(5)]
        assert seen[0] == [-9.81, -9.81] and seen[-1] == [-9.81, -2]
    with pytest.raises(ValueError, match="env 0: 'body_mass' must be finite and at least"):
        envs.set_parameters(body_mass=[0, -1])


@pytest.mark.parametrize("cls", CLASSES)
def test_an_env_with_no_known_simulator_says_that_it_has_none(own, cls):
    with pytest.raises(envring.Error, match="Faulty has no parameters"):
        own(cls([Faulty])).get_parameters()


def test_a_serial_class_applies_parameters_only_to_the_envs_that_it_resets(own):
    envs = own(envring.make_vec("Pendulum-v1", 2, "sync"))
    envs.reset()
    envs.set_parameters(g=3)
    copied = own(copy.deepcopy(envs))
    for pool in (envs, copied):
        pool.reset(options={"reset_mask": np.array([False, True])})
        assert pool.get_attr("g") == (10, 3)

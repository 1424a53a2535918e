"""A folder takes the run that made it, whatever that drew at random, and refuses any other."""

import argparse
import dataclasses
import datetime
import functools
import os
import time
import types

import gymnasium as gym
import numpy as np
import pandas
import pytest
import stable_baselines3 as sb3
from envring.sb3 import Checkpoints, DummyVecEnv, SubprocVecEnv, make_vec_env
from resumable_run import digest_of
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Maze(gym.Env):
    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, bonus=1.0, task="walk", log=None, port=0):
        self.scale, self.task, self.log, self.port = 2 * bonus, task, log, port

    def set_scale(self, scale):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.float32(action), self.scale * self.np_random.random(), False, False, {}


class Drawn(Maze):
    def __init__(self, size=3, goal=None):
        super().__init__(np.random.default_rng().random())
        self.size, self.goal = size, goal or np.random.default_rng().random()


class Windy(Maze):
    def __init__(self, wind_dir="east", run_mode="walk", job=0, port="Cork"):
        super().__init__()
        self.wind_dir, self.run_mode, self.job, self.port = wind_dir, run_mode, job, port


class Configured(Maze):
    def __init__(self, args):
        super().__init__(args.bonus)


def ppo(envs=None, **keywords):
    envs = DummyVecEnv([envs]) if callable(envs) else envs or Maze()
    return sb3.PPO("MlpPolicy", envs, n_steps=8, batch_size=8, n_epochs=1, seed=0, **keywords)


def td3(sigma):
    return sb3.TD3("MlpPolicy", Maze(), action_noise=NormalActionNoise(np.zeros(1), np.full(1, sigma)), buffer_size=50)


def configured(**fields):
    args = argparse.Namespace(**{"bonus": 1, "job": 1, **fields})
    return ppo(lambda: Configured(args))


def edited_before(gravity):
    envs = make_vec_env("CartPole-v1", vec_env_cls=SubprocVecEnv)
    envs.env_method("set_wrapper_attr", "gravity", gravity)
    return ppo(envs)


def logging_as(number):
    return ppo(lambda: Monitor(Maze(log=f"run-{number}"), f"monitor-{number}"))


def chance():
    return np.random.default_rng().uniform(0.01, 0.1)


@pytest.mark.parametrize(
    ("make", "one", "other", "named"),
    [
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"bonus": x})), 1, -5, "bonus|scale"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x}, vec_env_cls=SubprocVecEnv)), "a", "b", "task"),
        (lambda x: ppo(functools.partial(Maze, x)), 1, 2, "scale"),
        (lambda x: ppo(lambda: Maze(task=x)), "a", "b", "task"),
        (lambda x: ppo(Maze(x)), 1, 2, "scale"),
        (lambda x: ppo(Drawn(x)), 1, 2, "size"),
        (lambda x: ppo(lambda: Maze(chance(), x)), "a", "b", "task"),
        (lambda x: configured(bonus=x), 1, 2, "bonus|scale"),
        (lambda x: ppo(gym.wrappers.ClipReward(Maze(), 0, x)), 1, 2, "max_reward"),
        (lambda x: ppo(policy_kwargs={"optimizer_kwargs": {"weight_decay": x}}), 0, 0.1, "weight_decay"),
        (lambda x: ppo(policy_kwargs=x), {}, {"log_std_init": -1}, "log_std_init"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), "tasks/easy", "tasks/hard", "task"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), {1, 2}, {1, 3}, "task"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), lambda x: x, lambda x: -x, "task"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), "2019-01-01", "2020-01-01", "task"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), "level-10001", "level-10002", "task"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), "/usr/bin", "/usr/lib", "task"),
        *(
            (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": x})), one, other, "task")
            for one, other in [
                ("/data/btc/train", "/data/eth/train"),
                (datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)),
                (np.timedelta64(1, "h"), np.timedelta64(1, "D")),
                (pandas.DataFrame({"price": [1, 2]}), pandas.DataFrame({"price": [1, 3]})),
                (argparse.Namespace(gravity=1), argparse.Namespace(gravity=2)),
            ]
        ),
        (lambda x: ppo(lambda: Windy(wind_dir=x)), "north", "south", "wind_dir"),
        (lambda x: ppo(lambda: Windy(run_mode=x)), "trot", "gallop", "run_mode"),
        (lambda x: ppo(lambda: Windy(job=x)), 1, 2, "job"),
        (lambda x: ppo(lambda: Windy(port=x)), "Oslo", "Riga", "port"),
        (lambda x: ppo(make_vec_env(Maze, env_kwargs={"task": f"{x}_{time.time()}.csv"})), "btc", "eth", "task"),
        (edited_before, 9.0, 3.0, "gravity"),
        (td3, 0.1, 0.2, "action_noise"),
    ],
)
def test_another_setting_is_refused_and_the_same_is_not(own, tmp_path, make, one, other, named):
    def learn(value):
        own((model := make(value)).env)
        return digest_of(Checkpoints(tmp_path).learn(model, 8))

    first = learn(one)
    with pytest.raises(ValueError, match=f"of another run: its .*({named})"):
        learn(other)
    assert learn(one) == first


def random_hopper():
    env = gym.make("Hopper-v5", reset_noise_scale=chance(), max_episode_steps=5)
    env.unwrapped.model.geom_friction[:, 0] = 10 * chance()
    return env


@pytest.mark.parametrize(
    "make",
    [
        lambda: ppo(Drawn),
        lambda: ppo(Drawn()),
        lambda: ppo(lambda: Maze(chance(), port=int(1e9 * chance()))),
        lambda: ppo(random_hopper),
        lambda: ppo(SubprocVecEnv([random_hopper], "fork")),
        lambda: ppo(make_vec_env(Maze, env_kwargs={"log": f"runs/{chance()}"}, monitor_dir=f"logs{chance()}")),
        lambda: configured(job=chance()),
        lambda: ppo(make_vec_env(Maze, env_kwargs={"task": f"maze-{time.time()}"})),
        lambda: ppo(make_vec_env(Maze, env_kwargs={"task": f"maze {datetime.datetime.now()}"})),
        lambda: logging_as(int(1e5 * chance())),
    ],
)
def test_what_was_drawn_while_the_env_was_built_is_restored(own, tmp_path, make):
    def learn(model, steps):
        own(model.env)
        return Checkpoints(tmp_path).learn(model, steps)

    first = learn(make(), 8).learn(16, reset_num_timesteps=False)
    assert digest_of(learn(make(), 24)) == digest_of(first)


@dataclasses.dataclass
class Settings:
    bonus: float
    total: int


class Keeping(Maze):
    def __init__(self, args, node, port):
        super().__init__(args["bonus"] if type(args) is dict else args.bonus, port=port)
        self.args, self.node, self.noise = args, node, np.random.default_rng()


@pytest.mark.parametrize("cls", [dict, argparse.Namespace, types.SimpleNamespace, Settings])
def test_what_belongs_to_the_launch_is_not_compared_and_not_overwritten(tmp_path, cls):
    def learn(number, **keywords):
        args = cls(bonus=1, total=8 * number)
        node = port = number
        envs = DummyVecEnv([lambda: Keeping(args, node, port)])
        Checkpoints(tmp_path, **keywords).learn(ppo(envs), 8 * number)
        return args == cls(bonus=1, total=8 * number), envs.envs[0].node, envs.envs[0].port

    learn(1)
    with pytest.raises(ValueError, match=r"node is 1, and this one's is 2.*`unchecked`"):
        learn(2)
    assert learn(2, unchecked=["node"]) == (True, 2, 2)


class Killed(Exception):
    pass


@pytest.mark.parametrize("resets", [False, True])
@pytest.mark.parametrize("make", [lambda: make_vec_env(Maze), lambda: gym.make("LunarLander-v3", continuous=True)])
def test_stages_share_a_folder(tmp_path, resets, make):
    def script(learn, stop=(0, 0)):
        model = ppo(make())
        for stage in (1, 2, 3):
            model.env.env_method("set_wrapper_attr", "scale", stage)
            model.gamma -= 0.1

            os.environ["STOP_AT"] = str(stop[1] if stage == stop[0] else None)

            def watch(own, _):
                if os.environ["STOP_AT"] == str(own["self"].num_timesteps % 24):
                    raise Killed
                return True

            learn(model, 24, reset_num_timesteps=resets, callback=watch)
        return digest_of(model), model.num_timesteps

    checkpoints = Checkpoints(tmp_path, every=8)
    for stop in ((1, 20), (2, 12), (3, 3)):
        with pytest.raises(Killed):
            script(checkpoints.learn, stop)
    assert script(checkpoints.learn) == script(checkpoints.learn) == script(sb3.PPO.learn)


def test_a_model_that_was_loaded_for_a_later_stage_is_refused(tmp_path):
    Checkpoints(tmp_path).learn(ppo(), 8).save("first")
    with pytest.raises(ValueError, match="timesteps at the start is 0"):
        Checkpoints(tmp_path).learn(sb3.PPO.load("first", Maze()), 8, reset_num_timesteps=False)

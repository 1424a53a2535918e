"""A new worker's envs have what the trainer has changed, and nothing that restore() has undone."""

import functools
import random

import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from helpers import PUCK, Ballast, kill_worker, memory_limit

pytestmark = pytest.mark.filterwarnings("ignore:restarted a worker")
STAGE = 0


class Task:
    def __init__(self, size):
        self.size = size


class Staged(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(9)

    def __init__(self):
        self.level, self.steps, self.task, self.weights, self.rules = 1, 0, Task(1), np.zeros(3), {"wind": 0}
        self.same_rules = self.rules

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        self.steps += 1
        return 0, float(self.level), self.steps % 2 == 0, False, {}

    def level_up(self):
        self.level += 1

    def harden(self):
        global STAGE
        STAGE = self.task.size = self.weights[1] = self.rules["wind"] = 5
        self.goal = Task(9)

    def view(self):
        return STAGE, self.level, self.task.size, self.weights[1], self.same_rules["wind"], self.goal.size


def replace(envs, how, limit=None):
    kill_worker(envs) if how == "kill" else envs.set_attr("ballast", Ballast(limit))
    for _ in range(3):
        envs.step(np.zeros((envs.num_envs, *envs.single_action_space.shape), envs.single_action_space.dtype))
    assert envs.stats()["workers"][0]["restarts"] > 0


@pytest.mark.parametrize("how", ["kill", "memory"])
def test_the_effect_of_methods_is_kept_and_not_repeated(own, how):
    limit = memory_limit()
    envs = own(envring.AsyncVectorEnv([Staged] * 2, on_failure="restart", max_worker_memory=limit))
    envs.reset()
    envs.set_attr("level", 3)
    envs.call("harden")
    for _ in range(4):
        envs.call("level_up")
    for _ in range(2):
        replace(envs, how, limit)
        assert envs.call("view") == ((5, 7, 5, 5, 5, 9),) * 2


def test_the_record_does_not_grow_with_the_number_of_calls(own):
    envs = own(envring.AsyncVectorEnv([Staged], on_failure="restart"))
    sizes = set()
    for level in range(300, 400):
        envs.set_attr("level", level), envs.call("level_up"), envs.call("harden"), envs.call("view")
        sizes.add(len(envs._pool.handle.read_changes(0)))
    assert len(sizes) == 1 and 0 < sizes.pop() < 4096


class Windy(gym.Wrapper):
    def set_gravity(self, value):
        self.unwrapped.model.opt.gravity[2] = value


def test_a_change_to_a_mujoco_model_is_kept(own):
    envs = own(envring.make_vec("Hopper-v5", 1, wrappers=[Windy], on_failure="restart"))
    envs.reset()
    envs.call("set_gravity", -2.0)
    replace(envs, "kill")
    assert envs.get_parameters()["gravity"].tolist() == [[0, 0, -2]]


@pytest.mark.parametrize("backend", ["python", "native"])
@pytest.mark.parametrize("wrappers", [[], [gym.wrappers.NormalizeReward]])
def test_what_restore_has_undone_stays_undone(own, backend, wrappers):
    envs = own(envring.make_vec("CartPole-v1", 2, wrappers=wrappers, backend=backend, on_failure="restart"))
    envs.set_parameters(gravity=3.0)
    envs.reset(seed=0)
    saved = envs.snapshot()
    envs.set_attr("force_mag", 99.0), envs.set_parameters(masspole=0.4)
    envs.restore(saved)
    replace(envs, "kill")
    assert envs.get_attr("force_mag") == (10, 10)
    assert_same(
        envs.get_parameters(), {"masscart": np.ones(2), "masspole": np.full(2, 0.1), "gravity": np.full(2, 3.0)}
    )


def test_what_a_snapshot_brought_is_kept(own):
    first, second = (own(envring.AsyncVectorEnv([Staged], on_failure="restart")) for _ in range(2))
    first.reset(), first.set_attr("level", 7)
    second.restore(first.snapshot(), allow_pickle=True)
    replace(second, "kill")
    assert second.get_attr("level") == (7,)


@pytest.mark.parametrize("target", ["CartPole-v1", Staged, PUCK])
def test_a_named_pool_keeps_the_record_for_its_next_trainer(own, serve, target):
    serve()
    envs = own(envring.make_vec(target, 1, name="pool"))
    if target is Staged:
        envs.call("harden")
        read = functools.partial(envring.AsyncVectorEnv.call, name="view")
    else:
        envs.set_parameters(**{name: 2 * rows + 1 for name, rows in envs.get_parameters().items()})
        read = envring.AsyncVectorEnv.get_parameters
    envs.reset()
    expected = read(envs)
    kill_worker(envs)  # the server replaces it for the next trainer
    envs.close()
    again = own(envring.attach("pool", on_failure="restart"))
    again.reset()
    assert expected
    assert_same(read(again), expected)
    replace(again, "kill")
    assert_same(read(again), expected)


class Counted(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.visits, self.leak = {}, []

    def reward(self, reward):
        self.visits[round(reward)] = self.visits.get(round(reward), 0) + 1
        self.leak.append(np.ones(1 << 16))
        return reward + self.visits[round(reward)]


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_worker_past_its_memory_hands_over_its_wrappers_state_and_not_their_leak(own, mode):
    def make():
        env = Counted(gym.make("Pendulum-v1", max_episode_steps=20))
        return gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(env))

    limit = memory_limit()
    ours = own(envring.AsyncVectorEnv([make], max_worker_memory=limit, autoreset_mode=mode))
    theirs = own(gym.vector.SyncVectorEnv([make], autoreset_mode=gym.vector.AutoresetMode(mode)))
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    for step in range(90):
        if step in (25, 50):
            ours.set_attr("ballast", Ballast(limit))
        assert_same(*(envs.step(np.zeros((1, 1), np.float32)) for envs in (ours, theirs)))
    assert ours.stats()["workers"][0]["restarts"] == 2 and len(ours.get_attr("leak")[0]) <= 30


def test_a_limit_below_a_workers_starting_size_is_an_error():
    with pytest.raises(
        ValueError, match=r"max_worker_memory is 1.0 MiB, and the worker of env 0 holds .* at its start"
    ):
        envring.AsyncVectorEnv([Staged], max_worker_memory=2**20)


class Noisy(gym.RewardWrapper):
    def __init__(self):
        super().__init__(Staged())
        self.env.dice, self.env.action_space = random.Random(1), gym.spaces.Discrete(9, seed=2)
        self.noise, self.goals = np.random.default_rng(3), gym.spaces.Box(0, 1)

    def reset(self, *, seed=None, options=None):
        self.goals.seed(seed) if seed == 5 else None
        return super().reset(seed=seed)

    def reseed(self, seed):
        self.env.dice.seed(seed)
        self.goals.seed(seed)
        self.action_space.seed(seed)

    def reward(self, reward):
        return self.env.dice.random() + self.noise.random() + self.goals.sample()[0] + self.action_space.sample()


def test_a_worker_over_its_limit_hands_over_every_generator(own):
    limit = memory_limit()
    ours, theirs = own(envring.AsyncVectorEnv([Noisy], max_worker_memory=limit)), gym.vector.SyncVectorEnv([Noisy])
    ours.set_attr("ballast", Ballast(limit))
    rewards = [[envs.reset(seed=5), *(envs.step([0])[1] for _ in range(9))] for envs in (ours, theirs)]
    assert_same(*rewards)
    assert ours.stats()["workers"][0]["restarts"] == 1


def test_generators_that_a_method_has_seeded_are_seeded_in_a_new_worker(own):
    envs, expected = own(envring.AsyncVectorEnv([Noisy], on_failure="restart")), Noisy()
    envs.reset()
    envs.call("reseed", 7)
    expected.reseed(7)
    kill_worker(envs)
    rewards = [envs.step([0])[1][0] for _ in range(3)]
    assert rewards == [0, 0, expected.reward(0)]


class Slipping(gym.ActionWrapper):
    def __init__(self):
        super().__init__(gym.make("Pendulum-v1", max_episode_steps=2))
        self.action_space.seed(0)

    def action(self, action):
        return self.action_space.sample()


def test_so_is_the_generator_of_a_known_envs_space(own):
    limit = memory_limit()
    ours = own(envring.AsyncVectorEnv([Slipping], max_worker_memory=limit))
    ours.set_attr("ballast", Ballast(limit))
    both = ours, gym.vector.SyncVectorEnv([Slipping])
    assert_same(*([envs.reset(seed=5), *(envs.step([[0]])[1] for _ in range(9))] for envs in both))
    assert ours.stats()["workers"][0]["restarts"] == 1

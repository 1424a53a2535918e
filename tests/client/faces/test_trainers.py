"""Real trainers and vector wrappers end with the same numbers as on the replaced classes."""

import envring
import gymnasium as gym
import numpy as np
import pytest
import torch
from compare import assert_same, play_gymnasium
from envring.sb3 import make_vec_env
from gymnasium.wrappers import vector
from sb3_contrib import MaskablePPO
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from stable_baselines3 import PPO, SAC, HerReplayBuffer
from stable_baselines3.common import env_util, vec_env
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import EvalCallback
from toy_envs import BitFlip

pytestmark = pytest.mark.slow
FORK = {"start_method": "fork"}


def assert_same_training(own, env, train, backend=None, **keywords):
    ours = own(make_vec_env(env, 4, 0, vec_env_kwargs=FORK, backend=backend, **keywords))
    theirs = own(env_util.make_vec_env(env, 4, 0, vec_env_cls=vec_env.SubprocVecEnv, vec_env_kwargs=FORK, **keywords))
    first, second = train(ours), train(theirs)
    returns = [[episode["r"] for episode in model.ep_info_buffer] for model in (first, second)]
    assert returns[0] == returns[1] and returns[0]
    assert all(map(torch.equal, first.policy.parameters(), second.policy.parameters()))
    return ours


@pytest.mark.parametrize("backend", ["native", "python"])
@pytest.mark.parametrize("env_id", ["HalfCheetah-v5", "CartPole-v1"])
def test_ppo_under_vec_normalize(own, env_id, backend):
    def train(envs):
        return PPO("MlpPolicy", vec_env.VecNormalize(envs), n_steps=64, n_epochs=2, seed=0).learn(1024)

    assert assert_same_training(own, env_id, train, backend, env_kwargs={"max_episode_steps": 50}).backend == backend


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_ppo_under_frame_stack_and_monitor_with_evaluation(own):
    scores = []

    def train(envs):
        stacked = vec_env.VecMonitor(vec_env.VecFrameStack(envs, 2))
        callback = EvalCallback(stacked, n_eval_episodes=4, eval_freq=64, verbose=0)
        model = PPO("MlpPolicy", stacked, n_steps=128, n_epochs=1, seed=0).learn(1024, callback)
        scores.append(callback.best_mean_reward)
        return model

    assert_same_training(own, "LunarLander-v3", train, env_kwargs={"max_episode_steps": 40})
    assert scores[0] == scores[1] > -np.inf


@pytest.mark.parametrize(
    ("env_id", "policy", "keywords"),
    [
        ("ale_py:BreakoutNoFrameskip-v4", "CnnPolicy", {"wrapper_class": AtariWrapper}),
        ("LunarLander-v3", "MlpPolicy", {}),
    ],
)
def test_ppo_on_a_native_game(own, env_id, policy, keywords):
    def train(envs):
        return PPO(policy, vec_env.VecFrameStack(envs, 4), n_steps=128, n_epochs=1, seed=0).learn(1024)

    assert assert_same_training(own, env_id, train, **keywords).backend == "native"


def test_sac_with_her(own):
    def train(envs):
        return SAC(
            "MultiInputPolicy", envs, replay_buffer_class=HerReplayBuffer, buffer_size=1000, learning_starts=60,
            batch_size=16, policy_kwargs={"net_arch": [8]}, seed=0,
        ).learn(160)  # fmt: skip

    assert_same_training(own, BitFlip, train)


def test_maskable_ppo(own):
    def masked():
        np.random.seed(0)
        env = InvalidActionEnvDiscrete(dim=6, ep_length=10, n_invalid_actions=3)
        env.action_space.seed(0)
        return env

    assert_same_training(
        own, masked, lambda envs: MaskablePPO("MlpPolicy", envs, n_steps=32, n_epochs=1, seed=0).learn(256)
    )


@pytest.mark.parametrize("backend", ["native", "python"])
def test_gymnasiums_vector_wrappers(own, backend):
    def wrapped(envs):
        envs = vector.NormalizeReward(vector.NormalizeObservation(vector.RescaleAction(envs, -3, 3)))
        return vector.DictInfoToList(vector.RecordEpisodeStatistics(envs))

    ours = own(wrapped(envring.make_vec("Hopper-v5", 3, backend=backend)))
    theirs = own(wrapped(gym.make_vec("Hopper-v5", 3, "sync")))
    assert play_gymnasium(ours, theirs, 60)
    assert_same(list(ours.env.return_queue), list(theirs.env.return_queue))

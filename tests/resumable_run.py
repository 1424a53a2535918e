"""A training script as users write it. Usage: resumable_run.py ALGORITHM TASK [plain]

It prints a digest of its weights. With "plain", it calls the model's own learn().
"""

import hashlib
import os
import sys

import envring.sb3
import games
import gymnasium as gym
import numpy as np
import own_envs
import stable_baselines3 as sb3
import torch
import toy_envs
from envring.sb3 import SubprocVecEnv, VecFrameStack, VecNormalize, make_vec_env
from gymnasium.wrappers import AddRenderObservation
from stable_baselines3.common.callbacks import BaseCallback

STEPS = {"hopper": 1600, "lander": 1600, "breakout": 320, "own": 1600, "pixels": 128, "goals": 600}
EVERY = {"hopper": 200, "lander": 200, "breakout": 48, "own": 200, "pixels": 32, "goals": 100}


class Drifter(own_envs.Wanderer):
    """It is seeded, and takes either kind of action."""

    def __init__(self, continuous):
        super().__init__()
        self.maze = np.ones((4, 3))
        if continuous:
            self.action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)
            own_envs.random.seed(seed)
            own_envs.NOISE = np.random.default_rng(seed)
            self.action_space.seed(seed)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(np.argmax(action) if np.ndim(action) else action)
        return np.tanh(observation), np.cos(reward + observation[0]), *rest


class Choices(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Discrete(6)

    def action(self, action):
        return np.eye(3, dtype=np.float32)[action % 3] * (1 if action < 3 else -1)


class Dial(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def action(self, action):
        return min(int(2 * action[0] + 2), 3)


class Repainted(gym.Wrapper):
    """Each reset draws the robot's colours and its friction, and so does the one that AddRenderObservation makes."""

    def reset(self, **keywords):
        result, model = self.env.reset(**keywords), self.unwrapped.model
        model.geom_rgba[1:, :3] = self.np_random.random((model.ngeom - 1, 3))
        model.geom_friction[:, 0] = self.np_random.uniform(0.5, 1.5)
        return result


class Curriculum(BaseCallback):
    """Gets harder with the episodes that have ended, and a little by chance."""

    def _on_training_start(self):
        self.episodes = 0
        self.training_env.env_method("set_wrapper_attr", "_healthy_reward", 2.0)

    def _on_step(self):
        for env in np.flatnonzero(self.locals["dones"]):
            self.episodes += 1
            if self.episodes % 7 == 0:
                reward = 2 - self.episodes / 100 + np.random.random() / 10
                self.training_env.env_method("set_wrapper_attr", "_healthy_reward", reward, indices=[env])
        return True


def envs_for(algorithm, task):
    keywords = {"n_envs": 2, "seed": 1, "monitor_dir": "monitors", "vec_env_cls": SubprocVecEnv}
    if task == "hopper":
        return VecNormalize(
            make_vec_env("Hopper-v5", wrapper_class=Choices if algorithm == "DQN" else None, **keywords)
        )
    if task == "pixels":
        seen = {"env_kwargs": {"width": 36, "height": 36}, **keywords}
        return make_vec_env("Hopper-v5", wrapper_class=lambda env: AddRenderObservation(Repainted(env)), **seen)
    if task == "goals":
        return make_vec_env(toy_envs.BitFlip, **keywords)
    if task == "lander":
        return make_vec_env("LunarLander-v3", env_kwargs={"continuous": algorithm == "SAC"}, **keywords)
    if task == "own":
        return make_vec_env(Drifter, env_kwargs={"continuous": algorithm == "SAC"}, **keywords)

    def wrap(env):
        env = games.sb3.AtariWrapper(env)
        return Dial(env) if algorithm == "SAC" else env

    return VecFrameStack(make_vec_env("BreakoutNoFrameskip-v4", wrapper_class=wrap, **keywords), 4)


def model_for(algorithm, task, envs):
    images = task in ("breakout", "pixels")
    off_policy = {"buffer_size": STEPS[task] // 2, "learning_starts": 60, "batch_size": 8, "train_freq": 4}
    settings = {
        "PPO": {
            "n_steps": 16 if images else 50,
            "batch_size": 32 if images else 50,
            "n_epochs": 2,
            "use_sde": task == "hopper",
        },
        "A2C": {},
        "SAC": off_policy,
        "DQN": {**off_policy, "target_update_interval": 90, "exploration_fraction": 0.7},
    }[algorithm]
    policy = "CnnPolicy" if images else "MlpPolicy"
    if task == "goals":
        policy, settings = "MultiInputPolicy", {**settings, "replay_buffer_class": sb3.HerReplayBuffer}
    network = {"features_extractor_kwargs": {"features_dim": 16}} if images else {}
    return getattr(sb3, algorithm)(
        policy, envs, learning_rate=lambda left: 1e-3 * left, seed=2,
        policy_kwargs={"net_arch": [16], **network}, tensorboard_log="board", **settings,
    )  # fmt: skip


def digest_of(model):
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.policy.state_dict().values())
    return hashlib.sha256(weights).hexdigest()


def main(algorithm, task, plain=False):
    torch.set_num_threads(1)
    envs = envs_for(algorithm, task)
    model = model_for(algorithm, task, envs)
    keywords = {"callback": Curriculum() if task == "hopper" else None, "log_interval": 1 if algorithm == "PPO" else 3}
    print("ready", os.getpid(), flush=True)
    if plain:
        model.learn(STEPS[task], **keywords)
    else:
        envring.sb3.Checkpoints("checkpoints", every=EVERY[task]).learn(model, STEPS[task], **keywords)
    print(digest_of(model))
    envs.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

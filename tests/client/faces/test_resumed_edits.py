"""Whatever a callback changes, and wherever the run stops, it ends as the run that never stopped."""

import contextlib
import copy
import signal
import tempfile

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from envring.sb3 import Checkpoints, DummyVecEnv, VecNormalize, make_vec_env
from helpers import soak_count
from hypothesis import example, given, settings
from hypothesis import strategies as st
from resumable_run import digest_of
from stable_baselines3.common import env_util
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import FloatSchedule

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
STEPS, STOPS, SPARE = 96, [], None


class Normed(FlattenExtractor):
    def __init__(self, space):
        super().__init__(space)
        self.norm = torch.nn.BatchNorm1d(self.features_dim)
        self.register_buffer("gain", torch.ones(1), persistent=False)

    def forward(self, observations):
        return self.gain * self.norm(super().forward(observations)) + getattr(self, "shift", 0)


class Bonus(gym.RewardWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.bonus = {"size": 0.0}

    def reward(self, reward):
        self.bonus["size"] += 0.01
        return reward + self.bonus["size"]


def pendulums(gravity=10.0, make=make_vec_env):
    return make("Pendulum-v1", 2, seed=1, wrapper_class=Bonus, env_kwargs={"g": gravity, "max_episode_steps": 9})


def model_of(name):
    policy = {"net_arch": [4], "features_extractor_class": Normed}
    common = {"env": VecNormalize(pendulums()), "seed": 0, "batch_size": 8, "policy_kwargs": policy}
    if name.startswith("PPO"):
        return sb3.PPO("MlpPolicy", n_steps=8, n_epochs=1, use_sde="gSDE" in name, **common)
    common |= {"learning_starts": 16, "buffer_size": 60, "train_freq": 4}
    if name == "TD3":
        return sb3.TD3("MlpPolicy", action_noise=NormalActionNoise(np.zeros(1), np.ones(1)), **common)
    return sb3.SAC("MlpPolicy", use_sde=True, **common)


def train_on(model, envs):
    envs.seed(5)
    model.set_env(envs, force_reset=False)
    envs.reset()


def buffer_of(model):
    return vars(model).get("replay_buffer") or model.rollout_buffer


def extractor_of(model):
    return getattr(model, "actor", model.policy).features_extractor


def new_noise(it):
    it.model.action_noise = VectorizedActionNoise(OrnsteinUhlenbeckActionNoise(np.zeros(1), np.full(1, 0.3)), 2)


def new_buffer(it):
    new = copy.deepcopy(buffer_of(it.model))
    new.gamma = 0.5
    setattr(it.model, "replay_buffer" if hasattr(it.model, "replay_buffer") else "rollout_buffer", new)


def made_now(it):
    it.gravity += 1
    train_on(it.model, VecNormalize(DummyVecEnv([lambda: gym.make("Pendulum-v1", g=it.gravity)] * 2)))


def new_group(it):
    if not isinstance(actor := it.model.policy, ActorCriticPolicy):  # a target network would lack the new weights
        return
    extractor_of(it.model).shift = shift = torch.nn.Parameter(torch.zeros(3))
    actor.optimizer.add_param_group({"params": [shift], "lr": 0.1})


def share(it):
    it.training_env.env_method("set_wrapper_attr", "bonus", shared := {"size": 0.0})
    it.shared.append(shared)


EDITS = {
    "hook": lambda it: extractor_of(it.model).flatten.register_forward_hook(lambda _, __, rows: rows + 0.1),
    "gradient's hook": lambda it: extractor_of(it.model).norm.bias.register_hook(lambda slope: -slope),
    "given to the envs": share,
    "given away": lambda it: it.training_env.env_method("set_wrapper_attr", "bonus", {"size": 1.0}),
    "taken from the envs": lambda it: it.shared.append(it.first.get_attr("bonus")[0]),
    "gamma": lambda it: setattr(it.model, "gamma", 0.9 * it.model.gamma),
    "schedule": lambda it: setattr(it.model, "lr_schedule", FloatSchedule(0.01)),
    "weights": lambda it: [one.data.mul_(0.9) for one in it.model.policy.parameters()],
    "new group": new_group,
    "frozen": lambda it: extractor_of(it.model).norm.weight.requires_grad_(False),
    "module's buffer": lambda it: extractor_of(it.model).gain.mul_(1.1),
    "module's method": lambda it: setattr(extractor_of(it.model).flatten, "forward", lambda rows: 0.5 * rows),
    "lambda": lambda it: setattr(buffer_of(it.model), "gae_lambda", 0.5),
    "rewards": lambda it: np.multiply(rewards := buffer_of(it.model).rewards, 2, out=rewards),
    "new buffer": new_buffer,
    "noise": new_noise,
    "draw": lambda it: (np.random.random(), torch.rand(1)),
    "attribute": lambda it: it.training_env.env_method("set_wrapper_attr", "m", 2.0, indices=0),
    "statistics": lambda it: setattr(it.training_env, "training", False),
    "held env": lambda it: train_on(it.model, it.stages["hard"]),
    "global env": lambda it: train_on(it.model, SPARE),
    "new env": made_now,
    "new env of SB3's": lambda it: train_on(it.model, VecNormalize(pendulums(4.0, env_util.make_vec_env))),
}


class Editor(BaseCallback):
    def __init__(self, plan):
        super().__init__()
        self.plan, self.gravity, self.at_rollout_end = plan, 5.0, []
        self.shared, self.stages = [], {"hard": VecNormalize(pendulums(15.0))}

    def _on_training_start(self):
        self.first = self.training_env

    def _on_step(self):
        for shared in self.shared:
            shared["size"] += 0.1
        for name in (name for step, name in self.plan if step == self.n_calls):
            # SB3 itself takes these only between rollouts.
            self.at_rollout_end.append(name) if name.endswith((" env", "SB3's")) or name == "new buffer" else EDITS[
                name
            ](self)
        return True

    def _on_rollout_end(self):
        while self.at_rollout_end:
            EDITS[self.at_rollout_end.pop(0)](self)


class Killed(Exception):
    pass


class Stopper(BaseCallback):
    def envring_save(self):
        return None

    def envring_load(self, state):
        pass

    def _on_step(self):
        if STOPS and self.num_timesteps >= 2 * STOPS[0][0]:
            if STOPS.pop(0)[1] == "kill":
                raise Killed
            signal.raise_signal(signal.SIGUSR1)
        return True


def launch(name, plan, learn):
    global SPARE
    SPARE = VecNormalize(pendulums(2.0))
    callbacks = [Editor(plan), Stopper()]
    return digest_of(learn(model_of(name), callbacks))


steps = st.integers(1, STEPS // 2 - 1)


@settings(max_examples=soak_count(300))
@given(
    name=st.sampled_from(["PPO", "PPO with gSDE", "TD3", "SAC"]),
    plan=st.lists(st.tuples(steps, st.sampled_from(list(EDITS))), min_size=1, max_size=5),
    stops=st.lists(st.tuples(steps, st.sampled_from(["kill", "signal"])), max_size=3),
    first_total=st.sampled_from([32, 64, STEPS]),
)
@example("TD3", list(enumerate(EDITS, 10)), [(12, "signal"), (21, "signal"), (25, "kill"), (35, "kill")], 64)
@example("PPO with gSDE", [(2 * at, one) for at, one in enumerate(EDITS, 1)], [(at, "signal") for at in (20, 30)], 32)
@example("PPO", [(2, "given away"), (3, "gradient's hook")], [(20, "kill")], STEPS)
def test_no_run_differs(name, plan, stops, first_total):
    STOPS.clear()
    expected = launch(name, plan, lambda model, callbacks: model.learn(STEPS, callbacks))
    STOPS[:] = sorted(stops)
    with tempfile.TemporaryDirectory() as folder:
        for total in (first_total, STEPS):

            def learn(model, callbacks, total=total):
                return Checkpoints(folder, every=16).learn(model, total, callback=callbacks)

            got = None
            while got is None:
                with contextlib.suppress(Killed, SystemExit):
                    got = launch(name, plan, learn)
    assert got == expected


def test_an_lstm_loses_no_attribute(tmp_path):
    model = sb3_contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1", n_steps=16, batch_size=16, n_epochs=1)
    assert Checkpoints(tmp_path).learn(model, 16).num_timesteps == 16

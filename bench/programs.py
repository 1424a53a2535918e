"""Contenders for envring._bench.rounds that are other people's programs, or our examples."""

import argparse
import contextlib
import os
import runpy
from typing import Any

import envring
import gymnasium as gym
from envring._bench import contenders
from envring._bench.trainers import Contender, learner, measured

_SINGLE_FILE = os.path.join(os.path.dirname(__file__), "..", "examples", "ppo.py")
NORMALIZED = "under VecNormalize"
# An off-policy trainer's turn, in steps of each env.
_STEPS = {"dqn": 256, "sac": 64}


def single_file(env: str, n: int, cls: str, free: bool = False) -> Contender:
    """examples/ppo.py, but with PyTorch's default threads."""
    import torch

    ppo = runpy.run_path(_SINGLE_FILE)
    vector = envring.AsyncVectorEnv if cls == "envring" else getattr(gym.vector, cls)
    envs: Any = vector([contenders.maker(env)] * n, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)
    with contextlib.closing(envs):
        envs = gym.wrappers.vector.RecordEpisodeStatistics(envs, n)
        torch.manual_seed(0)
        inputs = envs.single_observation_space.shape[0]
        networks = [ppo["network"](inputs, outputs) for outputs in (envs.single_action_space.n, 1)]
        optimiser = torch.optim.Adam([weights for net in networks for weights in net.parameters()], 1e-3)
        seen = torch.as_tensor(envs.reset(seed=0)[0]).float()

        def train() -> None:
            nonlocal seen
            for _ in range(4):
                seen, rollout = ppo["collect"](envs, seen, *networks)
                ppo["improve"](rollout, *networks, optimiser)

        yield measured(envs, train, free), ""


def zoo(env: str, n: int, algo: str, ours: bool) -> Contender:
    """rl-zoo's own set-up, by default or as under `envring run` with `--vec-env subproc`."""
    if ours:
        from envring._cli.run import swap_all

        swap_all()
    from rl_zoo3.exp_manager import ExperimentManager

    changes = {"n_envs": n} | ({"learning_starts": 0} if algo in _STEPS else {})
    manager: Any = ExperimentManager(
        argparse.Namespace(), algo, env, "logs", eval_freq=-1, hyperparams=changes, seed=0, verbose=0,
        vec_env_type="subproc" if ours else "dummy", device="cpu",
    )  # fmt: skip
    model = manager.setup_experiment()[0]
    with contextlib.closing(model.env):
        steps = _STEPS.get(algo) or max(model.n_steps, 256)
        yield measured(model.env, learner(model, steps)), NORMALIZED if manager.normalize else ""


def wrapped(env: str, n: int, wrapper: str, ours: bool) -> contenders.Contender:
    """One of our pools in a tight loop, under our wrapper or under SB3's."""
    import envring.sb3
    from stable_baselines3.common import vec_env

    cls = getattr(envring.sb3 if ours else vec_env, wrapper)
    envs = envring.sb3.make_vec_env(contenders.target(env), n, 0, workers=len(os.sched_getaffinity(0)))
    yield from contenders.sb3_face(cls(envs, 4) if wrapper == "VecFrameStack" else cls(envs))


def serial(env: str, n: int, cls: str, ours: bool) -> contenders.Contender:
    import envring.sb3
    from stable_baselines3.common import vec_env

    env_fns = [contenders.maker(env)] * n
    if cls == "DummyVecEnv":
        yield from contenders.sb3_face((envring.sb3 if ours else vec_env).DummyVecEnv(env_fns))
    else:
        yield from contenders.gymnasium_face((envring if ours else gym.vector).SyncVectorEnv(env_fns))

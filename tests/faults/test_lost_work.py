"""A run with checkpoints loses no work and no row of a log, or says so in time."""

import errno
import os
import random
import shutil
import signal
import stat
import threading
import warnings
import zipfile
from pathlib import Path

import envring
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from envring.sb3 import Checkpoints, DummyVecEnv, SubprocVecEnv, make_vec_env
from envring.sb3._checkpoints.folder import Folder
from helpers import PUCK, SEED, soak_count
from resumable_run import digest_of
from runs import curves_in, monitor_rows_in
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecMonitor
from toy_envs import Faulty

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def ppo(envs="CartPole-v1", **keywords):
    small = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"net_arch": [4]}}
    return sb3.PPO("MlpPolicy", envs, seed=0, **small, **keywords)


class At(BaseCallback):
    """It does something at one step, and is no state of the run."""

    def __init__(self, step, action):
        super().__init__()
        self.due = lambda: self.num_timesteps == step and action(self.model)

    def envring_save(self):
        return None

    def envring_load(self, state):
        pass

    def _on_step(self):
        self.due()
        return True


class OpensItsLog(Faulty):
    def __init__(self, opens_at):
        super().__init__()
        self.left = opens_at

    def step(self, action):
        self.left -= 1
        if self.left == 0:
            self.log = open("steps.log", "a")  # noqa: SIM115
        return super().step(0)


class LoadsWrongly(Faulty):
    def envring_save(self):
        return {"steps": 0}

    def envring_load(self, state):
        self.steps = state["step"]


class Unreadable:
    def __reduce__(self):
        return int, ("many",)


def with_an_unreadable_part():
    env = Faulty()
    env.part = Unreadable()
    return env


@pytest.mark.parametrize("cls", [DummyVecEnv, SubprocVecEnv])
@pytest.mark.parametrize(
    ("make", "cause", "steps"),
    [
        (LoadsWrongly, r"could not be resumed.*KeyError: 'step'", 0),
        (with_an_unreadable_part, r"could not be resumed.*invalid literal", 0),
        (lambda: OpensItsLog(1), r"OpensItsLog\.log cannot be saved", 32),
    ],
)
def test_a_run_that_could_not_be_resumed_says_so_at_its_start(own, tmp_path, cls, make, cause, steps):
    model = ppo(own(cls([make])))
    with pytest.raises(envring.Error, match=f"(?s){cause}"):
        Checkpoints(tmp_path).learn(model, 320)
    assert model.num_timesteps == steps and len(list(tmp_path.glob("step-*"))) == (steps > 0)


def test_the_status_75_means_that_the_work_was_saved(tmp_path):
    signalling = At(100, lambda _: signal.raise_signal(signal.SIGUSR1))
    with pytest.raises(envring.Error, match=r"SIGUSR1, and the work since step 64 is lost.*log cannot be saved"):
        Checkpoints(tmp_path, every=64).learn(ppo(OpensItsLog(70)), 320, callback=signalling)

    def stopping(own, _):
        signal.raise_signal(signal.SIGTERM)
        return False

    assert Checkpoints(tmp_path / "other").learn(ppo(), 320, callback=stopping).num_timesteps == 1


def test_a_signal_just_after_a_checkpoint_was_not_due_loses_nothing(tmp_path):
    class Late(At):
        def envring_save(self):
            if self.num_timesteps == 32:  # while the run is proved, which writes no file
                signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit, match="75"):
        Checkpoints(tmp_path).learn(model := ppo(), 320, callback=Late(0, None))
    assert Folder(tmp_path, 2).newest()[1]["steps"] == model.num_timesteps == 64


def test_any_damage_falls_back_or_is_harmless(tmp_path):
    """`./dev soak` flips every bit of the zip file's directory, and tries random damage to the rest."""
    model = sb3.DQN("MlpPolicy", "CartPole-v1", buffer_size=50, policy_kwargs={"net_arch": [2]})
    Checkpoints(tmp_path, every=16).learn(model, 32)
    older, newest = sorted(tmp_path.glob("step-*"))
    whole, chance = newest.read_bytes(), random.Random(SEED)
    members = contents_of(newest)
    bits = range(8 * whole.index(b"PK\1\2", whole.rindex(b"PK\3\4")), 8 * len(whole))
    chosen = chance.sample(bits, min(len(bits), soak_count(20_000))) + chance.sample(
        range(bits.start), soak_count(4000)
    )
    for bit in [8 * (whole.rindex(b"PK\1\2") + 26), *chosen]:
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        newest.write_bytes(damaged)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            found, _ = Folder(tmp_path, 2).newest()
        assert (found == older and "is damaged" in str(said[0].message)) or contents_of(found) == members


def contents_of(path):
    with zipfile.ZipFile(path) as archive:
        return {one.filename: (one.file_size, archive.read(one)) for one in archive.infolist()}


def test_a_damaged_list_of_curves_does_not_block_a_resume_and_a_name_may_have_a_slash(tmp_path):
    for steps in (64, 128, 192):
        model = Checkpoints(tmp_path).learn(ppo(tensorboard_log="board"), steps, tb_log_name="ALE/Pong-v5")
        model.logger.close()
        (tmp_path / "tensorboard.json").write_bytes(b"[\xff")
    assert {path.parent for path in Path("board").rglob("events.*")} == {Path("board/ALE/Pong-v5_1")}
    assert [step for step, _ in curves_in("board/ALE/Pong-v5_1")["rollout/ep_len_mean"]] == list(range(32, 193, 32))


def test_the_lock_outlasts_a_backup_and_not_the_run(own, tmp_path):
    def back_up(_):
        shutil.copytree(tmp_path / "run", tmp_path / "backup")
        own(SubprocVecEnv([Faulty], "fork"))
        if (child := os.fork()) == 0:
            try:
                Checkpoints(tmp_path / "run")
            except envring.Error:
                os._exit(3)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3

    Checkpoints(tmp_path / "run").learn(ppo(), 32, callback=At(5, back_up))
    assert Checkpoints(tmp_path / "run").learn(ppo(), 64).num_timesteps == 64


def test_pruning_works_where_a_directory_cannot_be_synced(tmp_path, monkeypatch):
    def only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", only_files)
    Checkpoints(tmp_path, every=32).learn(ppo(), 160)
    assert len(list(tmp_path.glob("step-*"))) == 2


@pytest.mark.parametrize("step", [2, 150, 256])
@pytest.mark.parametrize(("env", "cls"), [("CartPole-v1", DummyVecEnv), ("CartPole-v1", SubprocVecEnv), (PUCK, None)])
def test_a_second_launch_harms_no_log(own, tmp_path, step, env, cls):
    def build(folder):
        envs = make_vec_env(env, 2, monitor_dir=f"{folder}/own", vec_env_cls=cls)
        model = ppo(own(VecMonitor(envs, f"{folder}/vec/all")))
        model.set_logger(configure(f"{folder}/log", ["csv", "json", "log"]))
        return model

    def logs_in(folder):
        table = np.genfromtxt(folder / "log/progress.csv", delimiter=",", names=True)["timetotal_timesteps"].tolist()
        lines = [len((folder / "log" / name).read_text().splitlines()) for name in ("progress.json", "log.txt")]
        return monitor_rows_in(folder / "own"), monitor_rows_in(folder / "vec"), table, lines

    def launch_again(_):
        state = np.random.get_state(), torch.get_rng_state()
        build(tmp_path / "run")
        np.random.set_state(state[0]), torch.set_rng_state(state[1])

    expected = digest_of(build(tmp_path / "plain").learn(256))
    model = Checkpoints(tmp_path / "saved").learn(build(tmp_path / "run"), 256, callback=At(step, launch_again))
    assert digest_of(model) == expected and logs_in(tmp_path / "run") == logs_in(tmp_path / "plain")


def test_a_function_may_be_a_callback_hold_a_lock_and_be_removed(tmp_path):
    lock, calls = threading.Lock(), []

    def callback(*_):
        with lock:
            calls.append(None)
        return True

    for steps in (32, 64):
        calls.clear()
        Checkpoints(tmp_path).learn(ppo(), steps, callback=callback)
    assert len(calls) == 64 and digest_of(Checkpoints(tmp_path).learn(ppo(), 96)) == digest_of(ppo().learn(96))

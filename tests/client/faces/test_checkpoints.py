"""envring.sb3.Checkpoints. tests/soak/test_preemption.py kills real runs."""

import csv
import os
import shutil
import signal
import sys
import threading
import zipfile

import envring
import gymnasium as gym
import numpy as np
import own_envs
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
import toy_envs
from envring.sb3 import Checkpoints, DummyVecEnv, VecNormalize, VecVideoRecorder, make_vec_env
from helpers import ROOT, run, run_script
from resumable_run import digest_of
from runs import monitor_rows_in
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv, VecMonitor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Crash(Exception):
    pass


class Ender(BaseCallback):
    """It does something at one step, and is no state of the run."""

    def __init__(self, at=None, action=None):
        super().__init__()
        self.at, self.action = at, action

    def envring_save(self):
        return None

    def envring_load(self, state):
        assert state is None

    def _on_step(self):
        if self.num_timesteps == self.at:
            if self.action is None:
                raise Crash
            self.action()
        return True


def off_policy(cls, envs, policy="MlpPolicy", **keywords):
    small = {"learning_starts": 40, "batch_size": 8, "buffer_size": 500, "policy_kwargs": {"net_arch": [8]}}
    return cls(policy, envs, seed=0, train_freq=4, **small, **keywords)


def ppo(envs="CartPole-v1", **keywords):
    return sb3.PPO("MlpPolicy", envs, **{"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0, **keywords})


def steps_in(folder):
    return [int(path.name[5:-4]) for path in sorted(folder.glob("step-*.zip"))]


def crash(model, folder, at=200, callbacks=(), **keywords):
    with pytest.raises(Crash):
        Checkpoints(folder, every=64).learn(model, 320, callback=[*callbacks, Ender(at)], **keywords)


def resume(model, folder, callbacks=(), **keywords):
    return Checkpoints(folder, every=64).learn(model, 320, callback=[*callbacks, Ender()], **keywords)


MODELS = {
    "SB3's own DummyVecEnv": lambda: ppo("LunarLander-v3"),
    "a serial class": lambda: ppo(VecNormalize(make_vec_env("Pendulum-v1", 2, vec_env_cls=DummyVecEnv)), use_sde=True),
    "TD3 with noise": lambda: off_policy(
        sb3.TD3,
        make_vec_env("Pendulum-v1", 2, env_kwargs={"max_episode_steps": 30}, vec_env_cls=SubprocVecEnv),
        action_noise=OrnsteinUhlenbeckActionNoise(np.zeros(1), np.ones(1)),
    ),
    "SAC with gSDE": lambda: off_policy(sb3.SAC, "Pendulum-v1", use_sde=True),
    "a lean buffer": lambda: off_policy(
        sb3.DQN,
        "CartPole-v1",
        optimize_memory_usage=True,
        replay_buffer_kwargs={"handle_timeout_termination": False},
    ),
    "HER": lambda: off_policy(sb3.SAC, toy_envs.BitFlip(), "MultiInputPolicy", replay_buffer_class=sb3.HerReplayBuffer),
    "an LSTM": lambda: sb3_contrib.RecurrentPPO("MlpLstmPolicy", "CartPole-v1", n_steps=32, n_epochs=1, seed=0),
    "batch norm": lambda: off_policy(sb3_contrib.CrossQ, "Pendulum-v1"),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_run_resumes_to_the_weights_of_a_plain_learn(own, tmp_path, name):
    def make():
        own((model := MODELS[name]()).env)
        return model

    expected = digest_of(make().learn(320))
    crash(make(), tmp_path)
    assert steps_in(tmp_path) == [128, 192]
    assert digest_of(resume(make(), tmp_path)) == expected
    assert steps_in(tmp_path) == [256, 320]
    done = Checkpoints(tmp_path).learn(make(), 320, callback=Ender(1))
    assert (digest_of(done), done.num_timesteps) == (expected, 320)


@pytest.mark.slow
@pytest.mark.filterwarnings("default::RuntimeWarning")
@pytest.mark.parametrize("name", ["PPO", "SAC"])
def test_so_does_one_of_sbxs(tmp_path, name):
    script = f"""
        import sbx, jax
        from test_checkpoints import *
        def make():
            if {name == "SAC"}:
                return off_policy(sbx.SAC, "Pendulum-v1")
            return sbx.PPO("MlpPolicy", "CartPole-v1", n_steps=64, seed=0)
        crash(make(), "run")
        weights = (jax.tree.leaves(one.policy.actor_state) for one in (resume(make(), "run"), make().learn(320)))
        assert all(np.array_equal(*pair) for pair in zip(*weights, strict=True))
    """
    assert (
        "Warning: checkpoints" not in run_script(tmp_path, script, {"PYTHONPATH": str(ROOT / "tests/client/faces")})[1]
    )


def test_what_a_callback_has_done_to_the_policy_goes_on_and_its_new_settings_hold(tmp_path):
    class Surgeon(BaseCallback):
        def __init__(self, label):
            super().__init__()
            self.label = label

        def _on_step(self):
            if self.n_calls == 70:
                policy = self.model.policy
                policy.action_net = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(64, 2))
                policy.optimizer = torch.optim.SGD(list(policy.parameters())[2:], 0.1, momentum=0.9)
                policy.value_net.requires_grad_(False)
            return True

    crash(ppo(), tmp_path, callbacks=[Surgeon("old")])
    shutil.copytree(tmp_path, tmp_path / "copy")
    expected = digest_of(ppo().learn(320, Surgeon("")))
    assert digest_of(resume(ppo(), tmp_path, [surgeon := Surgeon("new")])) == expected and surgeon.label == "new"
    assert digest_of(Checkpoints(tmp_path / "copy").learn(ppo(), 320)) == expected


def test_a_finished_run_can_be_made_longer(tmp_path):
    Checkpoints(tmp_path).learn(ppo(), 128)
    assert digest_of(Checkpoints(tmp_path).learn(ppo(), 320)) == digest_of(ppo().learn(320))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_callbacks_their_envs_and_all_logs_go_on(own, tmp_path):
    class Annealer(BaseCallback):
        def _on_step(self):
            self.model.ent_coef = 1 / self.n_calls
            return True

    def train(folder, how):
        envs = VecMonitor(
            make_vec_env("CartPole-v1", 2, monitor_dir=f"{folder}/own", vec_env_cls=SubprocVecEnv), f"{folder}/vec/all"
        )
        model = ppo(own(envs), n_steps=16)
        model.set_logger(configure(f"{folder}/log", ["csv", "json"]))
        judge = EvalCallback(
            own(make_vec_env("CartPole-v1", seed=5, vec_env_cls=SubprocVecEnv)),
            eval_freq=25,
            n_eval_episodes=2,
            verbose=0,
            log_path=str(folder),
        )
        how(model, [Annealer(), judge])
        logged = np.genfromtxt(folder / "log/progress.csv", delimiter=",", names=True)
        return (
            digest_of(model),
            judge.evaluations_results,
            envs.env_method("get_episode_lengths"),
            envs.get_attr("total_steps"),
            monitor_rows_in(folder / "own"),
            monitor_rows_in(folder / "vec"),
            repr(logged[["timetotal_timesteps", "trainloss", "evalmean_reward"]].tolist()),
            len((folder / "log/progress.json").read_text().splitlines()),
        )

    expected = train(tmp_path / "plain", lambda model, each: model.learn(320, each, log_interval=4))
    train(tmp_path / "run", lambda model, each: crash(model, tmp_path, 270, each, log_interval=4))
    (tmp_path / "step-000000000256.zip").unlink()
    assert train(tmp_path / "run", lambda model, each: resume(model, tmp_path, each, log_interval=4)) == expected


def test_a_resumed_run_does_not_record_over_its_first_clip(tmp_path):
    def make():
        envs = make_vec_env("CartPole-v1", vec_env_cls=SubprocVecEnv)
        return ppo(VecVideoRecorder(envs, "clips", lambda step: step % 250 == 0, 5))

    crash(first := make(), tmp_path)
    first.env.close()
    (clip,) = (tmp_path / "clips").iterdir()
    written = clip.stat().st_mtime_ns
    resume(make(), tmp_path).env.close()
    assert clip.stat().st_mtime_ns == written and (tmp_path / "clips/rl-video-step-250-to-step-255.mp4").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:900] + b"?" + data[901:], lambda _: b""])
def test_a_damaged_checkpoint_gives_a_warning_and_the_one_before(tmp_path, damage):
    crash(ppo(), tmp_path)
    older, newest = sorted(tmp_path.glob("step-*"))
    newest.write_bytes(damage(newest.read_bytes()))
    shutil.copytree(tmp_path, lost := tmp_path / "lost")
    with pytest.warns(RuntimeWarning, match=rf"{newest.name} is damaged.*continues from {older.name}"):
        assert digest_of(resume(ppo(), tmp_path)) == digest_of(ppo().learn(320))
    (lost / older.name).write_bytes(b"")
    with pytest.raises(envring.Error, match=r"damaged.*start afresh"):
        resume(ppo(), lost)
    assert steps_in(lost) == [128, 192]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: sb3.A2C("MlpPolicy", "CartPole-v1"), "algorithm is PPO"),
        (lambda: ppo(policy_kwargs={"net_arch": [9]}), "policy is"),
        (lambda: ppo(gamma=0.5), "gamma is 0.99"),
        (lambda: ppo(learning_rate=lambda left: left), "lr_schedule"),
        (lambda: ppo("CartPole-v0"), "time limit is 500"),
        (lambda: ppo(seed=1), "seed is 0"),
        (lambda: ppo("Acrobot-v1"), "observation space"),
        (lambda: ppo(gym.make("CartPole-v1", sutton_barto_reward=True)), "sutton_barto_reward"),
        (lambda: ppo(own_envs.Gusty(gym.make("CartPole-v1"))), "under Monitor, Gusty"),
    ],
)
def test_the_folder_of_another_run_is_refused_and_left_as_it_is(tmp_path, make, cause):
    crash(ppo(), tmp_path)
    with pytest.raises(ValueError, match=f"of another run.*{cause}"):
        resume(make(), tmp_path)
    assert steps_in(tmp_path) == [128, 192]


def test_two_runs_cannot_share_a_folder(tmp_path):
    def intrude():
        with pytest.raises(envring.Error, match="another run is using"):
            resume(ppo(), tmp_path)
        script = "from resumable_run import *\nenvring.sb3.Checkpoints('.').learn(sb3.A2C('MlpPolicy', 'Taxi-v4'), 1)"
        assert "another run is using" in run_script(tmp_path, script, status=1)[1]

    Checkpoints(tmp_path).learn(ppo(), 64, callback=Ender(5, intrude))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_at_the_next_rollout_and_asks_for_a_requeue(tmp_path, number):
    heard = []
    earlier = signal.signal(number, handler := lambda *_: heard.append(steps_in(tmp_path)))
    try:
        with pytest.raises(SystemExit) as ending:
            Checkpoints(tmp_path).learn(ppo(), 320, callback=Ender(70, lambda: os.kill(os.getpid(), number)))
        assert (ending.value.code, heard, signal.getsignal(number)) == (75, [[0, 96]], handler)
    finally:
        signal.signal(number, earlier)
    assert digest_of(resume(ppo(), tmp_path)) == digest_of(ppo().learn(320))


def test_what_cannot_be_saved_is_said_before_any_training(own, tmp_path):
    with pytest.raises(envring.Error, match=r"Remote\.link\.ours cannot be saved"):
        resume(ppo(own_envs.Remote()), tmp_path)
    with pytest.raises(TypeError, match=r"SubprocVecEnv.*from envring\.sb3"):
        resume(ppo(own(SubprocVecEnv([lambda: gym.make("CartPole-v1")], "fork"))), tmp_path)
    with pytest.raises(TypeError, match="on-policy or off-policy"):
        resume(sb3_contrib.ARS("LinearPolicy", "CartPole-v1"), tmp_path)
    for keywords in ({"every": 0}, {"keep": 0}, {"every": "often"}):
        with pytest.raises((ValueError, TypeError), match=r"every|keep"):
            Checkpoints(tmp_path, **keywords)
    assert not any(tmp_path.glob("step-*"))


class Holding(BaseCallback):
    def __init__(self, held):
        super().__init__()
        self.held = held

    def _on_step(self):
        return True


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda _: threading.Lock(),
        lambda _: threading.Event(),
        lambda file: file,
        lambda file: {"rows": csv.writer(file), "named": [csv.DictWriter(file, ["a"])]},
    ],
)
def test_a_callbacks_locks_and_output_files_stay_those_of_the_launch(tmp_path, make):
    with open("rows.csv", "a") as file:
        crash(ppo(), tmp_path, callbacks=[Holding(make(file))])
        resume(ppo(), tmp_path, [callback := Holding(held := make(file))])
    assert callback.n_calls == 320 and callback.held is held


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: (level for level in range(9)), r"Holding\.held cannot be saved.*unchecked=\['held'\]"),
        (lambda: {"lock": threading.Lock(), "level": 3}, r"Holding\.held cannot be saved"),
        (lambda: reset(envring.sb3.DummyVecEnv([own_envs.Remote])), "a callback's envs cannot be saved.*unchecked"),
    ],
)
def test_a_callbacks_state_is_left_out_only_if_it_is_named(tmp_path, make, cause):
    with pytest.raises(envring.Error, match=f"(?s){cause}"):
        Checkpoints(tmp_path).learn(model := ppo(), 64, callback=Holding(make()))
    assert model.num_timesteps == 0
    for steps in (64, 128):
        Checkpoints(tmp_path, unchecked=["held"]).learn(model := ppo(), steps, callback=(callback := Holding(make())))
    assert callback.n_calls == model.num_timesteps // model.n_envs


class OpensLate(BaseCallback):
    def _on_step(self):
        if self.n_calls == 1:
            self.file = open("rows.csv", "a")  # noqa: SIM115
        return True


class OpensWhenMissing(BaseCallback):
    file = None

    def _on_step(self):
        if self.file is None:
            self.file = open("rows.csv", "a")  # noqa: SIM115
        return bool(self.file.write("row\n"))


def test_a_file_that_a_resumed_callback_would_lack_is_refused_early(tmp_path):
    with pytest.raises(envring.Error, match=r"OpensLate\.file cannot be saved.*_on_training_start"):
        resume(ppo(), tmp_path / "late", [OpensLate()])
    crash(ppo(), tmp_path, callbacks=[OpensWhenMissing()])
    assert digest_of(resume(ppo(), tmp_path, [OpensWhenMissing()])) == digest_of(ppo().learn(320))


def reset(envs):
    envs.reset()
    return envs


FULL_DISK = """
import contextlib, os, pathlib, sys, warnings
from test_checkpoints import *

def fill():
    with contextlib.suppress(OSError), open("disk/filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(4096))

disk = pathlib.Path("disk")
with warnings.catch_warnings(record=True) as said:
    warnings.simplefilter("always")
    model = Checkpoints(disk, every=64).learn(ppo(), 320, callback=Ender(150, fill))
assert sum("No space left" in str(one.message) for one in said) == 3, said
assert steps_in(disk) == [64, 128] and not any(disk.glob("*.partial"))
os.remove("disk/filler")
assert digest_of(model) == digest_of(resume(ppo(), disk)) == digest_of(ppo().learn(320))
"""


@pytest.mark.slow
def test_a_full_disk_loses_no_checkpoint_and_does_not_end_training(tmp_path):
    (tmp_path / "disk").mkdir()
    variables = {**os.environ, "PYTHONPATH": f"{ROOT / 'tests'}:{ROOT / 'tests/client/faces'}"}
    shell = 'mount -t tmpfs -o size=1m disk disk && "$@"'
    run("unshare", "--map-root-user", "--mount", "sh", "-c", shell, "-", sys.executable, "-c", FULL_DISK, env=variables)


@pytest.mark.venv_only  # the fixture holds objects that an older SB3 lacks
@pytest.mark.parametrize("version", [1, 2])
def test_each_version_opens(tmp_path, version):
    """The fixture is what crash() leaves of that model."""

    def make():
        return off_policy(sb3.DQN, VecNormalize(make_vec_env("CartPole-v1", vec_env_cls=DummyVecEnv)))

    shutil.copy(ROOT / f"tests/fixtures/checkpoint-v{version}.zip", tmp_path / "step-000000000192.zip")
    ours, theirs = resume(make(), tmp_path), make().learn(320)
    # The last bits depend on the processor.
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(ours.replay_buffer.observations, theirs.replay_buffer.observations, atol=1e-4)


@pytest.mark.venv_only
def test_a_checkpoint_of_the_default_workers_of_0_2_resumes(own, tmp_path):
    """The fixture is what crash() left of this model in 0.2.0, whose make_vec_env() made workers."""

    def make():
        return ppo(own(make_vec_env("CartPole-v1", 2, seed=0, monitor_dir="logs")), policy_kwargs={"net_arch": [8]})

    shutil.copy(ROOT / "tests/fixtures/checkpoint-v1-workers.zip", tmp_path / "step-000000000192.zip")
    theirs, ours = make().learn(320), resume(make(), tmp_path)
    torch.testing.assert_close(ours.policy.state_dict(), theirs.policy.state_dict(), rtol=1e-3, atol=1e-4)
    assert ours.env.env_method("get_episode_lengths") == theirs.env.env_method("get_episode_lengths")


def test_a_run_with_workers_continues_in_the_trainer(own, tmp_path):
    def make(cls):
        return ppo(own(make_vec_env("CartPole-v1", 2, seed=0, vec_env_cls=cls)))

    crash(make(SubprocVecEnv), tmp_path)
    assert digest_of(resume(make(None), tmp_path)) == digest_of(make(None).learn(320))


def test_a_later_version_is_refused_and_not_taken_for_damage(tmp_path):
    with zipfile.ZipFile(tmp_path / "step-5.zip", "w") as archive:
        archive.writestr("manifest.json", '{"version": 3}')
        archive.comment = b'["manifest.json"]'
    with pytest.raises(ValueError, match=r"version 3.*Upgrade"):
        resume(ppo(), tmp_path)

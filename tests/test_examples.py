"""Each example runs as its user runs it."""

import os
import re
import signal
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, descendants, finish, run, start, wait_until
from video import decode

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


def output_of(script, *arguments):
    return finish(start([EXAMPLES / script, *arguments], None))[0]


def test_the_demo_trains_and_compares():
    out = run(ROOT / "dev", "demo", "--seconds", 3)
    assert re.search(r"PPO: [\d,]+ steps", out) and re.search(r"SubprocVecEnv +[\d,]+ env steps/s", out)


def test_first_ready_learns():
    first, last = map(int, re.findall(r"\d+", output_of("first_ready.py")))
    assert last > 3 * first


def test_episodes_become_a_minari_data_set(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert "20 episodes" in output_of("minari_dataset.py")
    data = minari.load_dataset("pendulum/swing-v0")
    env, episode = data.recover_environment(), data[7]
    assert (env.reset(seed=7)[0] == episode.observations[0]).all() and data.total_steps == 4000
    assert [env.step(action)[1] for action in episode.actions] == episode.rewards.tolist() and episode.truncations[-1]


def test_the_single_file_ppo_learns():
    returns = [float(line.split()[-1]) for line in output_of("ppo.py", "CartPole-v1", 30_000).splitlines()]
    assert returns[0] < 50 and max(returns) > 150


def test_the_single_file_ppo_resumes_after_a_kill():
    arguments = ["ppo.py", "CartPole-v1", 12_000]
    output_of(*arguments, "whole.pt")
    process = start([EXAMPLES / arguments[0], *arguments[1:], "killed.pt"], None)
    assert [process.stdout.readline() for _ in range(3)][-1].startswith("steps 3072")
    process.kill()
    finish(process, status=-9)
    assert not output_of(*arguments, "killed.pt").startswith("steps 1024")
    torch.testing.assert_close(torch.load("killed.pt")["actor"], torch.load("whole.pt")["actor"], rtol=0, atol=0)


def test_the_slurm_script_requeues_a_run_that_was_warned(tmp_path):
    """With stand-ins for SLURM's two commands."""
    for name, body in (("srun", 'exec "$@"'), ("scontrol", 'echo "$@" >>requeued')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    command = ["bash", EXAMPLES / "train.slurm", EXAMPLES / "resumable.py", "40000"]
    job = subprocess.Popen(command, env=variables, text=True, stdout=subprocess.DEVNULL)
    wait_until(lambda: any(tmp_path.glob("runs/hopper/step-*.zip")), 100)
    for process in descendants(job.pid):
        process.send_signal(signal.SIGUSR1)
    finish(job)
    assert (tmp_path / "requeued").read_text() == "requeue 7\n" and not (tmp_path / "hopper.zip").exists()
    run(*command[:-1], 16384, env=variables)
    assert (tmp_path / "requeued").read_text() == "requeue 7\n" and (tmp_path / "hopper.zip").exists()


def test_the_zoo_trains_and_records(tmp_path):
    run(EXAMPLES / "zoo.sh", "CartPole-v1", 512)
    (clip,) = (tmp_path / "videos").glob("*.mp4")
    assert len(decode(clip)[0]) == 201
    assert b"moof" in clip.read_bytes()  # fragmented, so it is our recorder's


@pytest.mark.parametrize(("name", "steps"), [("sbx_cheetah", 16_384), ("bullet_cheetah", 4096), ("atari", 2048)])
def test_a_trainer_finishes_episodes_and_saves_its_model(tmp_path, name, steps):
    out = output_of(f"{name}.py", steps)
    assert re.search(rf"total_timesteps +\| {steps}", out) and "ep_rew_mean" in out
    assert (tmp_path / f"{name}.zip").exists()


@pytest.mark.parametrize(("trainer", "least"), [("tianshou", 100), ("torchrl", 60), ("skrl", 25), ("rllib", 60)])
def test_another_librarys_ppo_learns(trainer, least):
    """A random policy gets 22 on CartPole, and 5 on InvertedPendulum."""
    out = run(ROOT / "scripts/isolated", sys.executable, EXAMPLES / f"trainers/{trainer}_ppo.py")
    assert float(re.findall(r"mean return (\S+)", out)[-1]) > least


def test_a_shared_policy_learns_simple_spread():
    random, trained = (float(line.split()[1]) for line in output_of("spread.py", 300_000).splitlines())
    assert trained > random + 4


@pytest.mark.parametrize(("name", "least"), [("CartPole-v1", 150), ("Pendulum-v1", -700)])
def test_ppo_in_jax_learns(name, least):
    assert float(output_of("ppo_jax.py", name, "--steps", 400_000).split()[-1]) > least

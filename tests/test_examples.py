"""Each example runs as its user runs it."""

import re

import pytest
from helpers import ROOT, finish, run, start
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


def test_the_single_file_ppo_learns():
    returns = [float(line.split()[-1]) for line in output_of("ppo.py", "CartPole-v1", 30_000).splitlines()]
    assert returns[0] < 50 and max(returns) > 150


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

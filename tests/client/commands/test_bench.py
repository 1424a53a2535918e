"""envring bench reports what it ran. No figure is asserted."""

import contextlib
import json

import psutil
import pytest
from envring._bench.lineup import LIMIT, Lineup, Subject
from helpers import PROBE_ENV, PUCK, descendants, envring_command, start, wait_until, wait_until_gone

BRIEFLY = ("-n", "2", "--rounds", "3", "--seconds", "0.01")
# The probe takes an action as an order to fail, so it cannot be given random ones.


def test_it_compares_a_users_own_env_and_writes_its_files(tmp_path):
    (tmp_path / "mine.py").write_text("import gymnasium as gym\ndef make(): return gym.make('FrozenLake-v1')")
    out, _ = envring_command("bench", "mine:make", *BRIEFLY, "-o", "out", cwd=tmp_path)
    data = json.loads((tmp_path / "out.json").read_text())
    ran = data["contenders"]
    assert {"envring", "SubprocVecEnv", "DummyVecEnv", "AsyncVectorEnv", "Limit"} <= ran.keys()
    shown = {"envring, SB3's face": "envring.sb3"}
    assert shown.keys() <= ran.keys()
    assert all(f"| {shown.get(label, label)} " in out and len(ran[label]["rounds"]) == 3 for label in ran)
    ratios = sorted(a / b for a, b in zip(ran["envring"]["rounds"], ran["Limit"]["rounds"], strict=True))
    assert ran["Limit"]["envring_ratio"]["median"] == pytest.approx(ratios[1])
    assert "EnvPool" in data["not_run"] and "Not run: EnvPool" in out
    assert f"workers={data['recommended']['workers']}" in out
    assert f"at least {data['recommended']['num_envs']} envs" in out
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_it_races_inside_a_trainer(tmp_path):
    arguments = ("CartPole-v1", "-n", "1", "--rounds", "2", "--trainer", "ppo", "-o", "out")
    out, _ = envring_command("bench", *arguments, cwd=tmp_path)
    ran = json.loads((tmp_path / "out.json").read_text())["contenders"]
    assert list(ran) == ["envring", "envring, running ahead", "DummyVecEnv", "SubprocVecEnv", "A free env"]
    assert all(f"| {label} " in out for label in ran) and "the same actions" in out and "The ceiling" in out
    for own in ran.values():
        # The time in envs is a part of the whole, and each turn trains on.
        assert all(0 < turn["env_us"] < 1e6 / turn["rate"] for turn in own["turns"])
        assert len({turn["actions"] for turn in own["turns"]}) == 2


@pytest.mark.parametrize("env", ["Hopper-v5", "CartPole-v1", PUCK])
def test_the_limit_of_a_native_env_runs_in_the_worker(env):
    result = Lineup(Subject.examine(env, "native"), 2).race(2, 0.01, [LIMIT])
    assert result.notes == {LIMIT: "the C++ env only"} and min(result.rates[LIMIT]) > 0


def test_envpool_is_asked_for_just_the_envs_that_are_registered_ones(tmp_path, monkeypatch):
    (tmp_path / "makers.py").write_text(
        "import gymnasium as gym\n"
        "def plain(): return gym.make('FrozenLake-v1')\n"
        "def changed(): return gym.make('FrozenLake-v1', is_slippery=False)\n"
        "def wrapped(): return gym.wrappers.ClipReward(plain(), 0, 0.5)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    ids = [Subject.examine(f"makers:{name}", None).env_id for name in ("plain", "changed", "wrapped")]
    assert ids == ["FrozenLake-v1", None, None]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Nothing-v0"], "cannot make Nothing-v0"),
        (["nowhere:make"], "No module named 'nowhere'"),
        (["CartPole-v1", "-o", "missing/out"], "cannot write in missing"),
        (["CartPole-v1", "--trainer", "sac", "-n", "1", "--rounds", "1"], "cannot train sac on CartPole-v1"),
        ([PROBE_ENV, "--backend", "python"], "native env"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, cause):
    errors = envring_command("bench", *arguments, cwd=tmp_path, status=1)[1]
    assert cause in errors and "Traceback" not in errors


def test_an_envs_error_is_named(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from toy_envs import Faulty\nclass Boom(Faulty):\n    def step(self, action): raise KeyError('boom')"
    )
    assert (
        "KeyError: 'boom'"
        in envring_command("bench", "mine:Boom", "-n", "1", "--trainer", "ppo", cwd=tmp_path, status=1)[1]
    )


def is_stopped(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED


def test_no_contender_outlives_a_killed_benchmark(tmp_path):
    with start(["-m", "envring", "bench", "CartPole-v1", "-n", "2", "--rounds", "999"], tmp_path) as bench:
        try:
            wait_until(lambda: any(map(is_stopped, descendants(bench.pid))), 120)
            processes = descendants(bench.pid)
        finally:
            bench.kill()
    wait_until_gone(processes)

"""envring bench reports what it ran. No figure is asserted."""

import json

import pytest
from helpers import PROBE_ENV, envring_command

BRIEFLY = ("-n", "2", "--rounds", "3", "--seconds", "0.01")


def test_it_compares_a_users_own_env_and_writes_its_files(tmp_path):
    (tmp_path / "mine.py").write_text("import gymnasium as gym\ndef make(): return gym.make('FrozenLake-v1')")
    out, _ = envring_command("bench", "mine:make", *BRIEFLY, "-o", "out", cwd=tmp_path)
    data = json.loads((tmp_path / "out.json").read_text())
    ran = data["contenders"]
    assert {"envring", "SubprocVecEnv", "DummyVecEnv", "AsyncVectorEnv", "Limit"} <= ran.keys()
    assert all(f"| {label} " in out and len(ran[label]["rounds"]) == 3 for label in ran)
    ratios = sorted(a / b for a, b in zip(ran["envring"]["rounds"], ran["Limit"]["rounds"], strict=True))
    assert ran["Limit"]["envring_ratio"]["median"] == pytest.approx(ratios[1])
    assert "EnvPool" in data["not_run"] and "Not run: EnvPool" in out
    assert f"workers={data['recommended']['workers']}" in out
    assert f"at least {data['recommended']['num_envs']} envs" in out
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["Nothing-v0"], "cannot make Nothing-v0"),
        (["nowhere:make"], "No module named 'nowhere'"),
        (["CartPole-v1", "-o", "missing/out"], "cannot write in missing"),
        ([PROBE_ENV, "--backend", "python"], "native env"),
    ],
)
def test_bad_input_is_named(tmp_path, arguments, cause):
    errors = envring_command("bench", *arguments, cwd=tmp_path, status=1)[1]
    assert cause in errors and "Traceback" not in errors

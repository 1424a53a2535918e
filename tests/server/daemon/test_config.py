"""A config file as people save it works, or its error gives the line and the cause."""

import subprocess

import pytest
from envring._shared.programs import SERVER
from helpers import ROOT

TEXT = (ROOT / "tests/fixtures/config-v1.toml").read_text()


@pytest.fixture
def check(tmp_path):
    def run(content):
        (tmp_path / "pools.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        done = subprocess.run([SERVER, "--check", "pools.toml"], capture_output=True, text=True)
        assert done.returncode == bool(done.stderr)
        return (done.stdout or done.stderr).replace(str(tmp_path), ".")

    return run


def test_version_1_reads_as_it_always_has(check):
    assert check(TEXT).splitlines() == [
        "server: socket=./run/envring.sock, log_level=debug, log_file=./envring.log, "
        "max_pools=8, max_connections=32, idle_timeout=1800s",
        "pool cheetahs: 4 x HalfCheetah-v5(ctrl_cost_weight=0.25, max_episode_steps=10), backend=auto, workers=2",
        "pool landers: 2 x LunarLander-v3(), backend=python, workers=auto, "
        "max_worker_memory=2000000000, idle_timeout=7200s",
    ]


@pytest.mark.parametrize(
    "saved",
    [TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, TEXT.replace('"', "'").rstrip(), TEXT.replace("version = 1\n", "")],
)
def test_other_ways_to_save_it(check, saved):
    assert check(saved) == check(TEXT)


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ('"2 GiB"', 2**31),
        ('"2g"', 2**31),
        ('" 1.5 gb "', 15 * 10**8),
        ('"512MiB"', 2**29),
        ("2e9", 2 * 10**9),
        ("2_000_000", 2 * 10**6),
    ],
)
def test_sizes(check, written, size):
    assert f"max_worker_memory={size}," in check(TEXT.replace('"2GB"', written))


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("num_envs = 4", "num_env = 4", "Did you mean 'num_envs'"),
        ("[server]", "[sever]", "Did you mean 'server'"),
        ("workers = 2", "step_timeout = 2", "pass it to attach()"),
        ("num_envs = 4", 'num_envs = "4"', "whole number"),
        ("num_envs = 4", "num_envs = 0", "above zero"),
        ('"2GB"', "2GB", "straight quotes"),
        ('"2GB"', '"1,5 GB"', "is not a size"),
        ('"2GB"', "2", "give a unit"),
        ('"python"', "“python”", "straight quotes"),
        ('"python"', '"cython"', "must be one of"),
        ('"2h"', '"soon"', "is not a duration"),
        ("version = 1\n", "version = 2\n", "upgrade envring"),
        ('[pools.landers]\nenv = "LunarLander-v3"', "[pools.landers]", "needs an env"),
    ],
)
def test_an_error_gives_the_line_and_the_cause(check, right, wrong, cause):
    message = check(TEXT.replace(right, wrong))
    line = TEXT[: TEXT.index(right)].count("\n") + 1
    assert f"pools.toml, line {line}:" in message and cause in message


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("[pools.deep" + '."a,b"' * 50_000 + "]", "more than 64 dotted parts"),
        ("kwargs = { " + "k . " * 50_000 + "k = 1 }", "more than 64 dotted parts"),
        ("kwargs = { k = " + "[" * 100 + "]" * 100 + " }", "nested more than"),
        ("k" * 10**6 + " = 1", "unknown key"),
        ("workers = 99999999999", "at most"),
        ("[pools." + "n" * 10**6 + "]", "at most 128 bytes"),
        ("#" * (17 << 20), "over 16 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_past_a_limit_the_refusal_is_short(check, extra, cause):
    message = check(f"{TEXT}\n{extra}\n")
    assert cause in message and len(message) < 600


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_dots_in_texts_and_comments_are_no_parts_of_a_key(check, quote):
    assert f"map={'.' * 99}" in check(f"{TEXT}\nkwargs = {{ map = {quote}{'.' * 99}{quote} }}  # it's {'.' * 99}\n")


def test_utf_16_is_named(check):
    assert "Save it as UTF-8" in check(TEXT.encode("utf-16"))

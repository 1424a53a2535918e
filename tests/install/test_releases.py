"""What was written, stored or compiled with a release works today, unchanged.

A release's archive has its manual, examples and headers. In `stored/` it has a plug-in that was compiled for x86-64
against those headers, and snapshots that the release took, each with its observations then and after three more steps.
"""

import os
import platform
import re
import sys
import tarfile
from pathlib import Path

import envring
import numpy as np
import pytest
from helpers import ROOT, envring_command, run
from manual import TODAYS_BLOCKS, blocks, run_block, runnable

pytestmark = pytest.mark.slow

ARCHIVE = ROOT / "tests/fixtures/release-0.1.0.tar.gz"
with tarfile.open(ARCHIVE) as archive:
    PAGES = {
        Path(name).stem: archive.extractfile(name).read().decode()
        for name in archive.getnames()
        if name.endswith(".md")
    }
    SNAPSHOTS = [Path(name).stem for name in archive.getnames() if name.endswith(".bin")]
# test_docs.py runs the blocks that today's manual still has to the letter, but with today's examples.
RUN_ALREADY = {code for _, _, code in TODAYS_BLOCKS if "examples" not in code}
BLOCKS = [pytest.param(language, code, id=name) for name, language, code in runnable(PAGES) if code not in RUN_ALREADY]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    run("tar", "-xf", ARCHIVE, "-C", folder)
    if platform.machine() != "x86_64":
        flags = "-std=c++20 -shared -fPIC -Iproto examples/plugin/puck.cc -o stored/libpuck.so"
        run("c++", *flags.split(), cwd=folder)
    return folder


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_a_block_of_its_manual_runs(release, language, code, tmp_path, serve):
    run_block(language, code, tmp_path, release / "examples", serve)


def test_its_block_for_ray_runs():
    (code,) = blocks(PAGES["ray"], "python")
    run(ROOT / "scripts/isolated", sys.executable, "-c", code)


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("atari.py 1024", "total_timesteps"),
        ("bullet_cheetah.py 1024", "total_timesteps"),
        ("sbx_cheetah.py 1024", "total_timesteps"),
        ("demo.py --seconds 1", "times as fast"),
        ("first_ready.py", r"\d"),
        ("ppo.py CartPole-v1 4096", "steps 4096"),
        ("zoo.sh CartPole-v1 256", r"\.mp4"),
    ],
)
def test_its_example_runs(release, command, says):
    script, *arguments = command.split()
    interpreter = sys.executable if script.endswith(".py") else "sh"
    assert re.search(says, run(interpreter, release / "examples" / script, *arguments))


def test_its_cpp_programs_build_and_run(release, tmp_path):
    run("cmake", "--install", ROOT / "build/release", "--prefix", "prefix")
    (block,) = blocks(PAGES["cpp"], "cpp")
    (release / "examples/block.cc").write_text(f"#include <envring/pool.h>\nint main() {{\n{block}}}\n")
    (release / "examples/CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(old CXX)\nadd_subdirectory(ars)\nadd_subdirectory(plugin)\n"
        "find_package(envring 0.1 REQUIRED)\nadd_executable(block block.cc)\n"
        "target_link_libraries(block envring::client)"
    )
    run("cmake", "-S", release / "examples", "-B", "out", "-GNinja", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix")
    run("cmake", "--build", "out")
    run("out/block")
    assert len(run("out/ars/ars", "HalfCheetah-v5", 1).splitlines()) > 1
    assert "FAILED" not in envring_command("check", "out/plugin/libpuck.so")[0]


def test_its_compiled_plug_in_conforms(release):
    lines = envring_command("check", release / "stored/libpuck.so", "mass=2")[0].splitlines()
    assert [line.split()[0] for line in lines] == ["ok"] * 6


def test_its_config_file_opens(release):
    assert "pool cheetahs" in envring_command("serve", "--check", release / "docker/envring.toml")[0]


@pytest.mark.filterwarnings("ignore:.*MuJoCo:RuntimeWarning")
@pytest.mark.parametrize("name", SNAPSHOTS)
def test_its_snapshot_continues(release, own, name):
    stored = release / "stored"
    envs = own(envring.make_vec(os.fspath(stored / name) if name.endswith(".so") else name, 2))
    then, *later = np.load(stored / f"snapshots/{name}.npy")
    assert np.array_equal(envs.restore((stored / f"snapshots/{name}.bin").read_bytes()), then)
    actions = np.ones(envs.action_space.shape, envs.action_space.dtype)
    # Another MuJoCo or processor may round otherwise.
    np.testing.assert_allclose([envs.step(actions)[0] for _ in later], later, rtol=1e-6, atol=1e-6)

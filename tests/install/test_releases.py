"""What was written, stored or compiled with a release works today, unchanged.

A release's archive has its manual and examples. That of 0.1.0 also has its headers, and in `stored/` a plug-in that was
compiled for x86-64 against them, and snapshots that it took, each with its observations then and three steps on.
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

pytestmark = [pytest.mark.slow, pytest.mark.release]

ARCHIVES = {version: ROOT / f"tests/fixtures/release-{version}.tar.gz" for version in ("0.1.0", "0.2.0")}


def files_in(version, suffix):
    with tarfile.open(ARCHIVES[version]) as archive:
        names = [name for name in archive.getnames() if name.endswith(suffix)]
        return {Path(name).stem: archive.extractfile(name).read() for name in names}


def pages_of(version):
    return {name: data.decode() for name, data in files_in(version, ".md").items()}


ARCHIVE, PAGES, SNAPSHOTS = ARCHIVES["0.1.0"], pages_of("0.1.0"), list(files_in("0.1.0", ".bin"))
# test_docs.py runs the blocks that today's manual still has to the letter, but with today's examples.
RUN_ALREADY = {code for _, _, code in TODAYS_BLOCKS if "examples" not in code}
BLOCKS = [
    pytest.param(version, language, code, id=f"{version}-{name}")
    for version in ARCHIVES
    for name, language, code in runnable(pages_of(version))
    if code not in RUN_ALREADY
]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    run("tar", "-xf", ARCHIVE, "-C", folder)
    if platform.machine() != "x86_64":
        flags = "-std=c++20 -shared -fPIC -Iproto examples/plugin/puck.cc -o stored/libpuck.so"
        run("c++", *flags.split(), cwd=folder)
    return folder


@pytest.mark.parametrize(("version", "language", "code"), BLOCKS)
def test_a_block_of_its_manual_runs(version, language, code, tmp_path, tmp_path_factory, serve):
    run("tar", "-xf", ARCHIVES[version], "-C", folder := tmp_path_factory.mktemp(version), "examples")
    run_block(language, code, tmp_path, folder / "examples", serve)


def test_its_block_for_ray_runs():
    (code,) = blocks(PAGES["ray"], "python")
    # Otherwise ray.init() would look for the cluster of a test that runs beside this one, in another network.
    run(ROOT / "scripts/isolated", sys.executable, "-c", code, env={**os.environ, "RAY_ADDRESS": "local"})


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

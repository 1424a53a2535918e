"""The C++ trainer and the plug-in example, built outside the tree against an installed copy."""

import os
import re
import shutil
import subprocess
import sys

import cpp_programs
import envring
import envring.sb3
import gymnasium as gym
import numpy as np
import pytest
from compare import assert_same
from cpp_programs import NO_PYTHON
from helpers import ROOT, run, slow, wait_until
from video import assert_alike, decode


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved after the install, which must not matter."""
    folder = tmp_path_factory.mktemp("cpp")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


def build(prefix, source):
    return cpp_programs.build(source, f"CMAKE_PREFIX_PATH={prefix}")


@pytest.fixture(scope="module")
def puck(prefix):
    return build(prefix, shutil.copytree(ROOT / "examples/plugin", prefix.parent / "plugin")) / "libpuck.so"


def test_the_headers_and_the_library_expose_no_dependency(prefix):
    includes = re.findall(r'#include [<"](.*?)[>"]', "".join(p.read_text() for p in prefix.glob("include/envring/*")))
    assert {name for name in includes if "." in name and not name.startswith("envring/")} == {"stdint.h"}
    library = next(prefix.glob("lib*/libenvring_client.so"))
    assert all("envring::" in line for line in run("nm", "-DC", "--defined-only", library).splitlines())
    assert not re.search("python|boost|spdlog|flatbuffers|mujoco", run("ldd", library))


@pytest.mark.slow
def test_the_trainer_learns_with_no_python(prefix):
    cpp_programs.assert_learns(build(prefix, shutil.copytree(ROOT / "examples/ars", prefix.parent / "ars")) / "ars")


@pytest.mark.slow
def test_and_against_the_python_package_alone(tmp_path):
    cpp_programs.assert_ars_learns(sys.executable, tmp_path)


def test_the_manuals_cpp_snippets_run(prefix, tmp_path):
    pages = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    blocks = "".join(f"{{\n{code}}}\n" for code in re.findall(r"```cpp\n(.*?)```", pages, re.DOTALL))
    assert "recv" in blocks
    shutil.copy(ROOT / "examples/ars/CMakeLists.txt", tmp_path)
    (tmp_path / "ars.cc").write_text(f"#include <envring/pool.h>\nint main() {{\n{blocks}}}\n")
    run(build(prefix, tmp_path) / "ars")


def test_the_daemon_serves_native_pools_with_no_python(prefix, own, tmp_path, socket_path):
    (tmp_path / "pools.toml").write_text('[pools.ants]\nenv = "Ant-v5"\nnum_envs = 2')
    command = [prefix / "bin/envring-server", "--socket", socket_path, "pools.toml"]
    with subprocess.Popen(command, env=NO_PYTHON) as daemon:
        try:
            wait_until(lambda: os.path.exists(socket_path))
            ours, theirs = own(envring.attach("ants")), own(gym.make_vec("Ant-v5", 2, "sync"))
            for call in (lambda envs: envs.reset(seed=0), lambda envs: envs.step(np.ones((2, 8)))):
                got, expected = call(ours), call(theirs)
                # With no Python to say how this processor's BLAS rounds, a norm may differ in its last bit.
                np.testing.assert_array_max_ulp(*(each[-1].pop("distance_from_origin") for each in (got, expected)))
                assert_same(got, expected)
        finally:
            daemon.terminate()


def test_the_plug_in_conforms(prefix, puck):
    out = run(prefix / "bin/envring-check", puck, "mass=2", env=NO_PYTHON)
    assert [line.split()[0] for line in out.splitlines()] == ["ok"] * 6


def test_the_plug_in_gets_video_snapshots_and_parameters(own, puck, tmp_path):
    envs = own(envring.sb3.VecVideoRecorder(envring.sb3.make_vec_env(puck, seed=0), "clips", lambda step: step == 0, 9))
    envs.set_parameters(friction=3)
    envs.reset()
    snapshot, frames = envs.snapshot(), [envs.render()]
    for _ in range(9):
        observations = envs.step(np.ones((1, 2)))[0]
        frames.append(envs.render())
    assert_alike(decode(next((tmp_path / "clips").iterdir()))[0], frames)

    other = own(envring.make_vec(puck))
    other.restore(snapshot)
    assert other.get_parameters()["friction"] == 3
    assert np.array_equal([other.step(np.ones((1, 2)))[0] for _ in range(9)][-1], observations)


def altered(tmp_path, old, new):
    """Built against the Python package's headers, as docs/cpp.md shows."""
    source = (ROOT / "examples/plugin/puck.cc").read_text()
    assert old in source
    (tmp_path / "puck.cc").write_text(source.replace(old, new))
    run("c++", "-std=c++20", "-shared", "-fPIC", "-I", envring.get_include(), "puck.cc", "-o", "puck.so")
    return "./puck.so"


@pytest.mark.parametrize(
    ("old", "new", "failures"),
    [
        slow('state("motion", std::span(motion_));', 'state("motion", std::span(motion_).first(2));', ["snapshot"]),
        slow("  std::array<double, 4> motion_", "  static inline std::array<double, 4> motion_", ["neighbours"]),
        slow("io.uniform(-1, 1), 0, 0}", "io.uniform(-1, 1), motion_[2], 0}", ["reset"]),
        ("unbounded<float>(4)", "box<float>({0, 0, 0, 0}, {1, 1, 1, 1})", ["space"]),
        ("motion_ = {io.uniform(-1, 1)", "motion_ = {1e-9 * uintptr_t(this)", ["seed", "reset", "neigh", "snapshot"]),
    ],
)
def test_the_check_finds_a_broken_rule(prefix, tmp_path, old, new, failures):
    command = [prefix / "bin/envring-check", altered(tmp_path, old, new)]
    result = subprocess.run(command, capture_output=True, text=True)
    failed = [line for line in result.stdout.splitlines() if line.startswith("FAILED")]
    assert result.returncode == 1 and all(word in line for word, line in zip(failures, failed, strict=True))


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ("", "lacks the symbol envring_get_plugin"),
        (
            'extern "C" const envring_plugin* envring_get_plugin(const char*) { return new envring_plugin{9}; }',
            "built for ABI version 9.*Rebuild",
        ),
    ],
)
def test_a_library_that_is_no_plug_in_of_ours_is_refused(tmp_path, new, cause):
    with pytest.raises(ValueError, match=cause):
        envring.make_vec(altered(tmp_path, "ENVRING_PLUGIN(Puck)", new))

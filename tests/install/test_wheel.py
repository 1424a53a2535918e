"""The portable wheel, and the files that release it."""

import os
import platform
import re
import shutil
import sys
import zipfile

import pytest
from cpp_programs import assert_ars_learns
from helpers import ROOT, run
from video import decode

pytestmark = [pytest.mark.slow, pytest.mark.release, pytest.mark.timeout(1500)]

TOOLS = ROOT / "build/conda/tools"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SMOKE = ROOT / "tests/install/smoke.py"
TRAINING = """
import os, platform, shutil
from envring.sb3 import SubprocVecEnv, VecVideoRecorder, make_vec_env
from stable_baselines3 import PPO

if __name__ == "__main__":
    assert platform.libc_ver() == ("glibc", "2.28") and os.getuid() != 0 and not shutil.which("c++")
    size = {"width": 160, "height": 120}
    envs = make_vec_env("HalfCheetah-v5", 4, seed=0, env_kwargs=size, vec_env_cls=SubprocVecEnv)
    envs = VecVideoRecorder(envs, "clips", lambda step: step == 0, 20)
    PPO("MlpPolicy", envs, n_steps=64).learn(512)
    print(envs.backend)
    envs.close()
"""


def assert_portable(wheel, folder):
    assert f"manylinux_2_28_{platform.machine()}" in wheel.name
    glibc = re.search(r"manylinux_2_(\d+)_\w+\"", run(TOOLS / "bin/auditwheel", "show", wheel))
    assert int(glibc[1]) <= 28
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    binaries = [path for path in folder.rglob("*") if path.is_file() and path.read_bytes().startswith(b"\x7fELF")]
    assert len(binaries) == 10
    notices = {path.name: path.read_text() for path in folder.glob("*.dist-info/licenses/licenses/*")}
    assert notices == {path.name: path.read_text() for path in (ROOT / "licenses").iterdir()} != {}
    for path in binaries:
        dynamic = run("readelf", "-d", path)
        assert {"c"} <= set(re.findall(r"library: \[lib(\w+)", dynamic)) <= {"c", "m", "dl", "pthread", "gcc_s"}, path
        assert "PATH)" not in dynamic, path
        assert "__cxa_throw" not in run("nm", "-D", path), path


def old_system(folder):
    """A command prefix. Its /usr holds glibc 2.28 and libgcc and nothing else, and its user is not root."""
    (glibc,) = TOOLS.glob("*-conda-linux-gnu/sysroot/lib64")
    shutil.copytree(glibc, folder / "usr/lib64", symlinks=True)
    shutil.copy(TOOLS / "lib/libgcc_s.so.1", folder / "usr/lib64")
    (folder / "usr/lib").symlink_to("lib64")
    return [
        TOOLS / "bin/bwrap", "--unshare-user", "--uid", 1000, "--gid", 1000, "--dev-bind", "/", "/",
        "--ro-bind", folder / "usr", "/usr", "--setenv", "HOME", folder, "--setenv", "PATH", folder / "conda/bin",
    ]  # fmt: skip


def assert_trains_on_an_old_system(wheel, folder):
    """Python and a GL come from conda, as the manual says for a machine with no root."""
    create = 'source scripts/setup.sh; source scripts/wheel.sh; conda_environment "$@"'
    run(
        "bash",
        "-ec",
        create,
        "-",
        folder / "conda",
        f"python={PYTHON}",
        "pip",
        "mesalib",
        "libegl",
        "libopengl",
        cwd=ROOT,
    )
    there = old_system(folder)
    # The build of PyTorch that the other tests use, and not the newest, with its several GB of CUDA.
    run(
        *there, "pip", "install", "--no-compile", *os.environ.get("ENVRING_TORCH", "torch==2.13.0").split(), timeout=900
    )
    (requirement,) = re.findall(r'^pip install "dist/(.*)"', (ROOT / "docs/install.md").read_text(), re.MULTILINE)
    named, bracket, extras = requirement.partition("[")
    assert named.split("-")[1] == wheel.name.split("-")[1], "the manual names another version"
    run(*there, "pip", "install", "--no-compile", f"{wheel}{bracket}{extras}", timeout=900)

    (folder / "train.py").write_text(TRAINING)
    assert run(*there, "python", "train.py").split()[-1] == "native"
    frames, _ = decode("clips/rl-video-step-0-to-step-20.mp4")
    assert len(frames) == 21 and frames[-1].std() > 5
    run(*there, "python", SMOKE)
    assert_ars_learns(folder / "conda/bin/python", folder)
    # On one glibc, since MuJoCo's own last bits depend on its sin() and cos().
    assert run(folder / "conda/bin/python", SMOKE).split()[-1] == run(sys.executable, SMOKE).split()[-1]


def assert_release_files_are_valid():
    run(TOOLS / "bin/actionlint", ROOT / ".github/workflows/release.yml")
    builds = run("cibuildwheel", "--print-build-identifiers", "--platform=linux", "--archs=x86_64,aarch64", ROOT)
    machines = ("x86_64", "aarch64")
    assert set(builds.split()) == {f"cp3{minor}-manylinux_{machine}" for minor in range(10, 15) for machine in machines}


def test_the_wheel_is_portable_and_trains_with_no_root_and_no_compiler(tmp_path):
    """One test, since two could not build at once."""
    run(ROOT / "dev", "wheel", PYTHON, timeout=1200)
    wheel = max(ROOT.glob(f"dist/envring-*-cp{PYTHON.replace('.', '')}-*.whl"), key=os.path.getmtime)
    assert_release_files_are_valid()
    assert_portable(wheel, tmp_path / "unpacked")
    assert_trains_on_an_old_system(wheel, tmp_path)

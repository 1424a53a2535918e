"""The sdist, the wheel and a git URL, each in a new virtual environment outside the checkout."""

import os
import shutil
import sys

import pytest
from helpers import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PARITY = """
import envring, gymnasium as gym, sys
from compare import play_gymnasium
assert envring.__file__.startswith(sys.prefix)
for env_id in ("Humanoid-v5", "Acrobot-v1", "Blackjack-v1", "FrozenLake-v1"):
    ours = envring.make_vec(env_id, 2, backend="python" if "Lake" in env_id else None)
    play_gymnasium(ours, gym.make_vec(env_id, 2, "sync"), 60)
    print(ours.backend)
"""
# The same as in the checkout's own build, so that a compiler cache has most of the work done.
LIKE_OURS = ["-Cbuild-dir=build/python", "-Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON"]


class Environment:
    def __init__(self, folder):
        run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
        (folder / "tmp").mkdir()
        self.bin = folder / "venv/bin"
        self._variables = {"TMPDIR": str(folder / "tmp"), "CCACHE_BASEDIR": str(folder)}

    def pip(self, *arguments, **variables):
        command = [sys.executable, "-m", "pip", "--python", self.bin / "python", *arguments]
        return run(*command, env={**os.environ, **self._variables, **variables}, timeout=800)

    def python(self, *arguments):
        return run(self.bin / "python", *arguments, env={**os.environ, "PYTHONPATH": str(ROOT / "tests")})

    def assert_works(self):
        assert self.python("-c", PARITY).split() == ["native", "native", "native", "python"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", ".venv", "build", ".*_cache")
    )
    for command in ("init -q", "add -A", "-c user.name=test -c user.email=test@localhost commit -qm all"):
        run("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def sdist(repository):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", cwd=repository)
    return next(repository.glob("dist/envring-*.tar.gz"))


def test_the_sdist_gives_a_wheel_that_follows_other_versions_with_no_rebuild(sdist, tmp_path):
    environment = Environment(tmp_path)
    environment.pip("wheel", "--no-deps", sdist, *LIKE_OURS)
    (wheel,) = tmp_path.glob("envring-*.whl")
    environment.pip("install", f"{wheel}[mujoco]")
    environment.assert_works()
    assert "clips use libx264" in run(environment.bin / "envring", "doctor", "Ant-v5")
    (tmp_path / "typed.py").write_text("import envring\nreveal_type(envring.make_vec('x').snapshot())")
    assert "bytes" in run(
        "mypy", "--python-executable", environment.bin / "python", "--cache-dir=/dev/null", "typed.py"
    )

    environment.pip("install", "gymnasium==1.1.0", "mujoco==3.3.7", "numpy==2.0.0")  # the oldest that we claim
    environment.assert_works()
    report = run(environment.bin / "envring", "doctor")
    assert "gymnasium 1.1.0" in report and "mujoco 3.3.7" in report and "Walker2d-v5" in report.partition("native: ")[2]


def test_a_git_url_installs_without_ffmpeg_and_says_that_video_is_left_out(repository, tmp_path):
    environment = Environment(tmp_path)
    environment.pip(
        "install", f"envring[mujoco] @ git+file://{repository}", *LIKE_OURS, PKG_CONFIG_LIBDIR="/nonexistent"
    )
    environment.assert_works()
    assert "built without FFmpeg's headers" in run(environment.bin / "envring", "doctor", "CartPole-v1")
    script = (
        "import envring\ntry: envring.RecordVideo(envring.make_vec('Ant-v5', render_mode='rgb_array'), 'clips')\n"
        "except envring.Error as error: print(error)"
    )
    assert "built without FFmpeg's headers" in environment.python("-c", script)

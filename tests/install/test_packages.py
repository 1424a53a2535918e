"""The sdist and a git URL, each in a new virtual environment, with the pip that it comes with."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.release, pytest.mark.timeout(900)]

SMOKE = ROOT / "tests/install/smoke.py"
# The same as in the checkout's own build, so that a compiler cache has most of the work done.
# Debian 12's pip has no -C.
LIKE_OURS = [
    "--config-settings=build-dir=build/python",
    "--config-settings=cmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON",
]


class Environment:
    def __init__(self, folder):
        run(sys.executable, "-m", "venv", folder / "venv")
        (folder / "tmp").mkdir()
        self.bin = folder / "venv/bin"
        self._variables = {"TMPDIR": str(folder / "tmp"), "CCACHE_BASEDIR": str(folder)}

    def pip(self, *arguments):
        return run(self.bin / "pip", *arguments, env={**os.environ, **self._variables}, timeout=800)

    def python(self, *arguments):
        return run(self.bin / "python", *arguments)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(
        ROOT,
        folder,
        symlinks=True,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".git", ".venv", "build", "dist", ".*_cache"),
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
    environment.pip("install", f"{wheel}[mujoco,video]")
    environment.python(SMOKE)
    assert "clips use libx264" in run(environment.bin / "envring", "doctor", "Ant-v5")
    (tmp_path / "typed.py").write_text("import envring\nreveal_type(envring.make_vec('x').snapshot())")
    assert "bytes" in run(
        "mypy", "--python-executable", environment.bin / "python", "--cache-dir=/dev/null", "typed.py"
    )

    environment.pip("install", "gymnasium==1.1.0", "mujoco==3.3.7", "numpy==2.0.0")  # the oldest that we claim
    environment.python(SMOKE, "--no-video")  # that Gymnasium has no vector RecordVideo
    report = run(environment.bin / "envring", "doctor")
    assert "gymnasium 1.1.0" in report and "mujoco 3.3.7" in report and "Walker2d-v5" in report.partition("native: ")[2]

    for version in ("1.0.0", "0.29.1"):
        environment.pip("install", f"gymnasium=={version}")
        failure = subprocess.run([environment.bin / "python", "-c", "import envring"], capture_output=True, text=True)
        assert failure.stderr.count("Traceback") == 1
        assert f"ImportError: envring needs Gymnasium 1.1 or later, and {version} is installed" in failure.stderr


def test_the_manuals_git_url_installs_and_video_names_its_extra(repository, tmp_path):
    environment = Environment(tmp_path)
    (requirement,) = re.findall(r'pip install "(.*git\+file.*)"', (ROOT / "docs/install.md").read_text())
    environment.pip("install", requirement.replace("/path/to/the/clone", str(repository)), *LIKE_OURS)
    environment.python(SMOKE, "--no-video")
    assert "`video` extra" in run(environment.bin / "envring", "doctor", "CartPole-v1")
    script = (
        "import envring\ntry: envring.RecordVideo(envring.make_vec('Ant-v5', render_mode='rgb_array'), 'clips')\n"
        "except envring.Error as error: print(error)"
    )
    assert "`video` extra" in environment.python("-c", script)

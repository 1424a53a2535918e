"""Builds the C++ examples outside the tree."""

import shutil

from helpers import ROOT, run

NO_PYTHON = {"PATH": "/nonexistent"}


def build(source, where):
    """`where` is the CMake variable that leads to envring."""
    run("cmake", "-S", source, "-B", source / "out", "-GNinja", "-DCMAKE_BUILD_TYPE=Release", f"-D{where}")
    run("cmake", "--build", source / "out")
    return source / "out"


def assert_learns(program):
    lines = run(program, "HalfCheetah-v5", 20, env=NO_PYTHON).splitlines()
    random, *_, last = (float(line.split(",")[2]) for line in lines[1:])
    assert random < 0 and last > random + 500


def assert_ars_learns(python, folder):
    """It is built against nothing but the package that this interpreter has."""
    package = run(python, "-c", "import envring; print(envring.get_cmake_dir())").strip()
    assert_learns(build(shutil.copytree(ROOT / "examples/ars", folder / "ars"), f"envring_DIR={package}") / "ars")

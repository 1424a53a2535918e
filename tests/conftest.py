import contextlib
import gc
import os
import resource
import signal
import sys
import tempfile
from multiprocessing import resource_tracker

import envring
import psutil
import pytest
from helpers import MEMORY_CAP, SANITIZED, Daemon, descendants, is_running, wait_until
from hypothesis import HealthCheck, settings

assert envring._client.__file__.startswith(SANITIZED or "/"), "the sanitized bindings are not the ones in use"
pytest.register_assert_rewrite("compare", "conformance")

if sys.version_info < (3, 11):  # which PettingZoo 1.28 and Tianshou need
    collect_ignore = [f"client/faces/test_{name}.py" for name in ("concat", "pettingzoo", "tianshou")]

# `./dev soak` gives pytest a new seed, and all other runs repeat.
settings.register_profile(
    "seeded",
    derandomize=os.environ.get("ENVRING_SOAK") != "full",
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
# It lasts as long as this process, so no test should count it as left behind.
resource_tracker.ensure_running()
# A shell's background job ignores SIGINT, and the scripts that we interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def own():
    """own(envs) returns them, and closes them when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda envs: stack.enter_context(contextlib.closing(envs))


@pytest.fixture(autouse=True)
def socket_path(monkeypatch):
    """No test may reach a real daemon. It is not under tmp_path, since a socket's path must be short."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("ENVRING_SOCKET", f"{folder}/run/envring.sock")
        yield f"{folder}/run/envring.sock"


@pytest.fixture
def serve(own, tmp_path, socket_path):
    """serve(*flags) starts a daemon, and stops it when the test ends."""
    return lambda *flags: own(Daemon(tmp_path, flags))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    """Gymnasium's own MuJoCo envs write MUJOCO_LOG.TXT where they run."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_server_is_left():
    """Of this test's own, so that one failure does not fail all later tests."""
    earlier = set(descendants())
    yield

    def is_a_server(child):
        try:
            return is_running(child) and child.name().startswith("envring")
        except psutil.NoSuchProcess:
            return False

    def servers():
        return list(filter(is_a_server, set(descendants()) - earlier))

    if servers():
        gc.collect()
        wait_until(lambda: not servers())

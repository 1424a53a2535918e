"""The conditions of docker/compose.yaml, made with namespaces."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest
import yaml
from helpers import ROOT, descendants, finish, run, wait_until, wait_until_gone

pytestmark = pytest.mark.slow

COMPOSE = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
HEALTH, COMMAND = map(json.loads, re.findall(r"CMD (\[.*\])", (ROOT / "docker/Dockerfile").read_text()))


def container(command):
    """Its own PID, IPC and network namespaces and 64 MB of /dev/shm, with the command as PID 1."""
    mounted = {"/etc/envring.toml": ROOT / "docker/envring.toml", "python": sys.executable}
    command = [mounted.get(word, str(word).replace("/examples/", f"{ROOT}/examples/")) for word in command]
    return [
        "unshare", "--user", "--map-root-user", "--pid", "--ipc", "--net", "--mount-proc", "--kill-child",
        "sh", "-c", 'mount -t tmpfs -o size=64m shm /dev/shm && exec "$@"', "-", *command,
    ]  # fmt: skip


def is_healthy():
    return subprocess.run(HEALTH, capture_output=True).returncode == 0


@pytest.fixture
def daemon():
    assert not is_healthy()
    process = subprocess.Popen(container(COMMAND), text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        wait_until(is_healthy, 30)
        yield process
    finally:
        process.kill()
        process.communicate()


def test_a_trainer_in_another_pid_namespace_attaches_and_learns(daemon):
    first, last = map(int, re.findall(r"\d+", run(*container(COMPOSE["trainer"]["command"]))))
    assert last > 3 * first
    script = (
        "import envring; envs = envring.attach('cheetahs')\n"
        "try: envring.attach('cheetahs')\n"
        "except envring.Error as error: print(error, envs.backend)"
    )
    assert re.search("another PID namespace.*native", run(*container(["python", "-c", script])))


def test_a_pool_may_be_larger_than_dev_shm(daemon):
    script = (
        "import envring; envs = envring.make_vec('CartPole-v1', 100_000, name='large', autoreset_mode='SameStep')\n"
        "envs.reset(seed=0); print(sum(envs.step(envs.action_space.sample())[2].sum() for _ in range(30)))"
    )
    assert int(run(*container(["python", "-c", script]))) > 50_000


def test_as_pid_1_it_reaps_orphans_and_ends_on_sigterm(daemon, socket_path):
    run(sys.executable, "-c", "import envring; [envring.attach(name).close() for name in ('cartpoles', 'cheetahs')]")
    (init,) = psutil.Process(daemon.pid).children()
    (server,) = init.children()
    template = server.children()[0]
    orphans = template.children()
    template.kill()
    assert orphans
    wait_until(lambda: not any(psutil.pid_exists(orphan.pid) for orphan in orphans))
    assert is_healthy()

    with contextlib.suppress(psutil.NoSuchProcess):
        server.suspend()
        assert not is_healthy()
        server.resume()
    everything = descendants(daemon.pid)
    init.send_signal(signal.SIGTERM)
    finish(daemon, timeout=20)
    wait_until_gone(everything)
    assert not os.listdir(os.path.dirname(socket_path))

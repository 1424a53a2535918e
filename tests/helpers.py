"""Waiting for conditions, and running scripts under limits."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import pytest
from envring import _core
from envring._cli.servers import find_pools

ROOT = Path(__file__).parent.parent
PROBE_ENV = str(ROOT / "build/release/tests/libprobe_env.so")
PUCK = str(ROOT / "build/release/tests/libpuck.so")
# Stops a runaway script. It counts private mappings, such as each thread's stack, so it is generous.
# AddressSanitizer maps terabytes, and has a cap of its own.
SANITIZED = os.environ.get("ENVRING_SANITIZED")
MEMORY_CAP = 1 << 62 if SANITIZED else 12 << 30
SEED = int(os.environ.get("ENVRING_SEED", 0))  # `./dev soak` draws a new one
_ballast = []


def wait_until(condition, timeout=10):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.005)
    return result


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(processes):
    wait_until(lambda: not any(map(is_running, processes)))


def descendants(pid=None):
    return psutil.Process(pid).children(recursive=True)


def worker_pids(envs):
    return [worker["pid"] for worker in envs.stats()["workers"]]


def kill_worker(envs, index=0):
    worker = psutil.Process(worker_pids(envs)[index])
    worker.kill()
    wait_until_gone([worker])


def processes_of(envs):
    """Those of a private pool, by their parts."""
    pids = worker_pids(envs)
    template = psutil.Process(pids[0]).parent()
    pools = (pool for pool in find_pools() if [worker["pid"] for worker in pool["workers"]] == pids)
    server = psutil.Process(next(pools)["server_pid"])
    return {"worker": psutil.Process(pids[0]), "template": template, "server": server}


def memory_limit():
    """A value of max_worker_memory that a worker starts below, even as a fork of this process."""
    return psutil.Process().memory_info().rss + (150 << 20)


def _swell(limit):
    _core.return_free_memory()  # or a worker that does so later would fall below the limit again
    _ballast.append(b"x" * (limit + (30 << 20) - psutil.Process().memory_info().rss))


class Ballast:
    """As a value of set_attr(), it takes the worker past `limit`, and arrives as None."""

    def __init__(self, limit):
        self.limit = limit

    def __reduce__(self):
        return _swell, (self.limit,)


def is_interrupted(function, after):
    """Runs it with a Ctrl-C that many seconds later, if it lasts so long. It borrows pytest-timeout's timer."""

    def disarm():
        signal.setitimer(signal.ITIMER_REAL, timeout)
        signal.signal(signal.SIGALRM, handler)

    def interrupt(*_):
        disarm()
        if armed:
            raise KeyboardInterrupt

    armed, (timeout, _) = True, signal.setitimer(signal.ITIMER_REAL, 0)
    handler = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, after)
        function()
        armed = False
        return False
    except KeyboardInterrupt:
        return True
    finally:
        armed = False
        disarm()


def start(arguments, cwd, env=None, prefix=(), **options):
    variables = {**os.environ, **(env or {})}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [variables.get("PYTHONPATH"), str(ROOT / "tests")]))
    return subprocess.Popen(
        [*prefix, "prlimit", f"--data={MEMORY_CAP}", "--core=0", sys.executable, *map(str, arguments)],
        cwd=cwd, env=variables, text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )  # fmt: skip


def start_script(folder, source, env=None, **options):
    (folder / "script.py").write_text(textwrap.dedent(source))
    return start(["script.py"], folder, env, **options)


def finish(process, status=0, timeout=240):
    """Returns its output and its errors."""
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert status is None or process.returncode == status, f"{out}\n{err}"
    return out, err


def run_script(folder, source, env=None, status=0):
    return finish(start_script(folder, source, env), status)


def run(*command, env=None, cwd=None, timeout=280):
    """Any program, which must succeed. Returns its output."""
    process = subprocess.Popen(
        [*map(str, command)], env=env, cwd=cwd, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    return finish(process, timeout=timeout)[0]


def envring_command(*arguments, cwd=None, status=0):
    return finish(start(["-m", "envring", *arguments], cwd), status)


class Daemon:
    def __init__(self, folder, flags):
        self.log = folder / "daemon.out"
        with open(self.log, "w") as log:
            self.process = start(["-m", "envring", "serve", *flags], folder, stdout=log, stderr=log)
        wait_until(lambda: "listening at" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def close(self):
        self.process.terminate()
        finish(self.process, status=None, timeout=20)


def resources(pid=None):
    process = psutil.Process(pid)
    with open(f"/proc/{process.pid}/maps") as maps:
        shared = sum("memfd:" in line for line in maps)
    return {
        "fds": process.num_fds(),
        "threads": process.num_threads(),
        "children": len(descendants(pid)),
        "mappings": shared,
    }


def slow(*values):
    """One set of a test's parameters that is left to `./dev test --all`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def soak_count(full):
    return full if os.environ.get("ENVRING_SOAK") == "full" else full // 20

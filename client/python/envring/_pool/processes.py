"""What programs do with the `processes` of the classes that we replace."""

import contextlib
import os
import signal
import time

from envring import _client


def _start_time(pid: int) -> str | None:
    """The process's start time, or None if it is gone. Together with the pid, it identifies a process for good."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            fields = file.read().rpartition(")")[2].split()
    except OSError:
        return None
    return None if fields[0] == "Z" else fields[19]


class WorkerProcess:
    """The part of multiprocessing.Process that makes sense for a process that is not our child."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._started = _start_time(pid)

    def is_alive(self) -> bool:
        return self._started is not None and _start_time(self.pid) == self._started

    def terminate(self) -> None:
        """Ends the worker. A plain SIGTERM would not, since workers ignore the one that a scheduler sends to a job."""
        if self.is_alive():
            _client.terminate_process(self.pid)

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self.is_alive():
                os.kill(self.pid, signal.SIGKILL)

    def join(self, timeout: float | None = None) -> None:
        start = time.monotonic()
        while self.is_alive() and (timeout is None or time.monotonic() - start < timeout):
            time.sleep(0.005)

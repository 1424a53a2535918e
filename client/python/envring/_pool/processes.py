"""What programs do with the `processes` of the classes that we replace."""

import contextlib
import os
import signal
import time

from envring import _client
from envring._shared.process_ids import ProcessId


class WorkerProcess(ProcessId):
    """The part of multiprocessing.Process that makes sense for a process that is not our child."""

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

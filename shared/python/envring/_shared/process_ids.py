"""Names a process that is not our child, whose pid a later process may get."""


class ProcessId:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._started = self._start_time()

    def _start_time(self) -> bytes | None:
        """None if it has ended. Together with the pid, it identifies a process for good."""
        try:
            with open(f"/proc/{self.pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            return None
        return None if fields[0] in (b"Z", b"X") else fields[19]

    def is_alive(self) -> bool:
        return self._started is not None and self._start_time() == self._started

from collections.abc import Callable
from typing import Any

TRACE_SIGNAL: int

def run_template(
    socket: int, native_command: list[str], python_command: list[str], python_fd: int, fork: Callable[[str], int], /
) -> tuple[int, int] | None: ...
def run_worker(socket: int, host: Any, dumps: Any, loads: Any, /) -> None: ...

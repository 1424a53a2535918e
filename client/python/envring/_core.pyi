from typing import Any

# IntEnums, whose members are those of proto/control.fbs and proto/layout.h.
Autoreset: Any
Backend: Any
Call: Any
Cause: Any
Fault: Any
SpaceKind: Any
Verdict: Any

JOB_SIGNALS: list[int]
FOREIGN_NAME: str
LINGERING_NAME: str

def available_memory() -> int: ...
def close_timeout() -> float | None: ...
def unattended_grace() -> float: ...
def usable_cores() -> int: ...
def limit_behind(errno: int, /) -> str: ...
def open_memfd(name: str, /) -> int: ...

"""Vector envs that run in worker processes and hand their results over in shared memory."""

from envring._errors import Error, ServerGone, StepTimeout, WorkerDied
from envring._factory import attach, make_vec
from envring._programs import get_include
from envring._vector import AsyncVectorEnv
from envring._video.wrapper import RecordVideo

__version__ = "0.1.0"
__all__ = [
    "AsyncVectorEnv",
    "Error",
    "RecordVideo",
    "ServerGone",
    "StepTimeout",
    "WorkerDied",
    "attach",
    "get_include",
    "make_vec",
]

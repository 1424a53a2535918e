"""Vector envs that run in worker processes and hand their results over in shared memory."""

from envring import _versions  # noqa: F401  first, since the rest would fail obscurely on an old Gymnasium
from envring._envs.chunks.wrapper import ActionChunks
from envring._episodes.episode import Episode, Episodes
from envring._episodes.evaluating import evaluate
from envring._gymnasium.factory import attach, make_vec
from envring._gymnasium.serial import SyncVectorEnv
from envring._gymnasium.vector_env import AsyncVectorEnv
from envring._gymnasium.video import RecordVideo
from envring._rollouts.collecting import Rollout, collect
from envring._shared.errors import Error, ServerGone, StepTimeout, WorkerDied
from envring._shared.programs import get_cmake_dir, get_include
from envring._shared.source import make

__version__ = "0.3.0"
__all__ = [
    "ActionChunks",
    "AsyncVectorEnv",
    "Episode",
    "Episodes",
    "Error",
    "RecordVideo",
    "Rollout",
    "ServerGone",
    "StepTimeout",
    "SyncVectorEnv",
    "WorkerDied",
    "attach",
    "collect",
    "evaluate",
    "get_cmake_dir",
    "get_include",
    "make",
    "make_vec",
]

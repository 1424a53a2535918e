"""Builds envs in the trainer before any worker starts, as Gymnasium's AsyncVectorEnv does to learn their spaces.

envring has no need of them. But whatever building one draws, caches or sets is part of the program: the trainer keeps
it, and forked workers inherit it.
"""

import contextlib
import faulthandler
from collections.abc import Iterator

from envring._envs.families import registry
from envring._shared import agents
from envring._shared.source import Source


@contextlib.contextmanager
def _naming_crashes() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not faulthandler.is_enabled():
            faulthandler.enable(2)
            stack.callback(faulthandler.disable)
        yield


def build_in_trainer(source: Source, count: int) -> None:
    """Builds env 0, then the first `count - 1` envs, and closes env 0, in Gymnasium's order."""
    patches = registry.patches(in_a_worker=False)
    index = 0
    try:
        with _naming_crashes():
            first = agents.with_env_methods(agents.of_one_agent(source[0]()), "`env_fns[0]`")
            for index in range(count - 1):
                source[index]()
            index = 0
            first.close()
    except Exception as error:
        note = f"Raised by env {index}, which is first built and closed in the trainer, as under Gymnasium."
        error.__notes__ = [*getattr(error, "__notes__", ()), note]
        raise
    finally:
        patches.clear()

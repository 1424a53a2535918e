"""What the bindings leave to Python while they step a local pool."""

from collections.abc import Callable
from typing import Any, NoReturn

import gymnasium as gym

from envring._client import TurnLock
from envring._pool.kept_calls import KeptCalls
from envring._pool.protocol import Results
from envring._shared.monitors import Monitors
from envring._shared.spaces import leaves_of, nest
from envring._video.tap import Tap


def raise_reset_needed(env: int, method: str = "step") -> NoReturn:
    raise gym.error.ResetNeeded(
        f"Cannot call {method}() before calling reset(): env {env} needs one, also after evaluate() or rebuild()"
    )


class Hooks:
    """What the bindings call back into. It holds no reference to the pool, so that the pool can be collected."""

    results_type = Results
    raise_reset_needed = staticmethod(raise_reset_needed)

    def __init__(
        self,
        space: gym.Space,
        monitors: Monitors,
        lock: TurnLock,
        warn: Callable[[str], None],
        kept: KeptCalls,
    ) -> None:
        self._space, self.lock = space, lock
        self.taps: list[Tap] = []
        self.bare = [leaf.path for leaf in leaves_of(space)] == [()]
        self.monitors, self.warn, self.kept_calls = monitors, warn, kept

    def on_tap(self, file: int, reply: int, env: int, seconds: float) -> None:
        self.taps.append(Tap(file, reply, env, seconds))

    def nest(self, values: list[Any]) -> Any:
        return nest(self._space, iter(values))

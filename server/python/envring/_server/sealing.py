"""A worker whose layers are all native is sealed until a call changes something: see Step::seal()."""

from collections.abc import Iterable

import gymnasium as gym
from envring._envs import calls
from envring._envs.families import registry
from envring._envs.stack.layers import core_of
from envring._stack import Step


def _keeps_the_seal(request: calls.Request) -> bool:
    if isinstance(request, calls.Method):
        return not (request.args or request.kwargs or request.name.startswith("reset"))
    if isinstance(request, calls.Load):  # the next step looks at the layers again, so later steps need not
        return "pickle" not in request.saved and not request.saved["pending"]
    return not isinstance(
        request, calls.SetAttr | calls.Seed | calls.ApplyChange | calls.ScheduleParameters | calls.Rebuild
    )


class Seal:
    def __init__(self) -> None:
        self.holds = True

    def narrow(self, may_hold: bool) -> None:
        self.holds &= may_hold
        Step.seal(self.holds)

    def before_call(self, request: calls.Request, env: gym.Env, all_envs: Iterable[gym.Env]) -> None:
        if not self.holds:
            return
        self.narrow(_keeps_the_seal(request))
        for core in map(core_of, [env] if self.holds else all_envs):
            if family := registry.family_of(core):
                family.catch_up(core)

"""A worker whose layers are all native is sealed until a call changes something: see Step::seal()."""

import sys
from collections.abc import Iterable

import gymnasium as gym
from envring._core import Call
from envring._envs import calls, cores
from envring._stack import Step

_CHANGING = (*calls.SETTERS, Call.Seed, Call.Adopt, Call.Resume, Call.ScheduleParameters)


def _keeps_the_seal(request: calls.Request) -> bool:
    if request[0] in (Call.Method, Call.Invoke):
        return not (request[2] or request[3] or request[1].startswith("reset"))
    if request[0] == Call.Load:  # the next step looks at the layers again, so later steps need not
        return "pickle" not in request[1] and not request[1]["pending"]
    return request[0] not in _CHANGING


def _catch_up(core: gym.Env) -> None:
    """Computes the contact forces that sealed steps left out: see Loan::is_sealed.

    The time is zero after a reset, which leaves no contact forces.
    """
    if cores.is_mujoco(core) and (data := vars(core)["data"]).time != 0:
        sys.modules["mujoco"].mj_rnePostConstraint(vars(core)["model"], data)


class Seal:
    def __init__(self) -> None:
        self.holds = True

    def narrow(self, all_native: bool) -> None:
        self.holds &= all_native
        Step.seal(self.holds)

    def before_call(self, request: calls.Request, env: gym.Env, all_envs: Iterable[gym.Env]) -> None:
        if not self.holds:
            return
        self.holds = _keeps_the_seal(request)
        Step.seal(self.holds)
        for each in [env] if self.holds else all_envs:
            _catch_up(each.unwrapped)

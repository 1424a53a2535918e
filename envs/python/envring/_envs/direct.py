"""The envs whose layer works directly on the Python env's attributes, with no plug-in: Atari, Box2D and toy text."""

from typing import Any

from envring._envs import atari, box2d, toy_text
from envring._envs.recognition import Direct, Plan, StaysInPython, follow, full_name, watched

_KNOWN = {**atari.ENVS, **box2d.ENVS, **toy_text.ENVS}


def known(core: Any) -> Direct | None:
    return _KNOWN.get(full_name(type(core)))


def plan_for(core: Any) -> Plan:
    """The plan for stepping `core` natively, or raises StaysInPython."""
    entry = _KNOWN[full_name(type(core))]
    plan = Plan(entry.layer, [])
    follow(core, plan.watches)
    if entry.resets:
        follow(core, plan.watches, "reset")
    if watched(core, "render_mode", plan) == "human":
        raise StaysInPython('render_mode="human" draws during each step', False)
    entry.prepare(core, plan)
    return plan

"""The families. Other code reaches them only through this module."""

from typing import Any

from envring._envs.families.atari.family import Atari
from envring._envs.families.box2d.family import Box2D
from envring._envs.families.classic.family import Classic
from envring._envs.families.family import Family, Simulator
from envring._envs.families.minigrid.family import MiniGrid
from envring._envs.families.mujoco.family import MuJoCo
from envring._envs.families.plugin.family import Plugins
from envring._envs.families.toy_text.family import ToyText
from envring._envs.stack.recognition import Part
from envring._shared.patches import Lease

FAMILIES: tuple[Family, ...] = (Classic(), MuJoCo(), ToyText(), Atari(), Box2D(), MiniGrid(), Plugins())

MODULES = tuple(prefix for family in FAMILIES for prefix in family.modules)
LIBRARIES = tuple(package for family in FAMILIES for package in family.libraries)
VARIABLES = tuple(prefix for family in FAMILIES for prefix in family.variables)
KINDS = {name: kind for family in FAMILIES for name, kind in family.kinds.items()}


def family_of(core: Any) -> Family | None:
    """The family of an env that is of one of its very classes."""
    if not str(type(core).__module__).startswith(MODULES):
        return None
    return next((family for family in FAMILIES if family.knows(core)), None)


def part_of(core: Any) -> tuple[Family, Part] | None:
    """What is native of an env of no family."""
    return next(((family, part) for family in FAMILIES if (part := family.part_of(core))), None)


def simulator_of(core: Any) -> Simulator | None:
    return next(filter(None, (family.simulator_of(core) for family in FAMILIES)), None)


def patches(in_a_worker: bool) -> list[Lease]:
    return [lease for family in FAMILIES for lease in family.patches(in_a_worker)]

"""Recognises every level that is built on MiniGridEnv. The agent's moves and view are native, and the rest Python's."""

import functools
import itertools
import sys
from collections.abc import Iterable
from typing import Any

from envring._envs.families.family import Family
from envring._envs.stack.recognition import Part, Plan, Specimen, StaysInPython, follow

_READ = ("actions", "agent_dir", "agent_pos", "agent_view_size", "grid", "see_through_walls", "step_count")
_BYPASSED = ("dir_vec", "front_pos", "gen_obs_grid", "get_view_exts")
_ACTIONS = ("left", "right", "forward", "pickup", "drop", "toggle", "done")
_GLOBALS = {"minigrid.core.grid": ("Grid", "OBJECT_TO_IDX", "Wall"), "minigrid.minigrid_env": ("Actions", "DIR_TO_VEC")}
_OF_THE_GRID = ("__init__", "encode", "get", "process_vis", "rotate_left", "set", "slice")


def _base_of(core: Any) -> Any:
    base = getattr(sys.modules.get("minigrid.minigrid_env"), "MiniGridEnv", None)
    return base if base is not None and issubclass(type(core), base) else None


class MiniGrid(Family):
    modules = ("minigrid.",)
    libraries = ("minigrid",)
    variables = ("BABYAI_",)

    def part_of(self, core: Any) -> Part | None:
        return (base := _base_of(core)) and Part(
            base, ("step", "gen_obs"), "only the level's own rules, since its agent moves and sees in C++"
        )

    def plan_for(self, core: Any) -> Plan:
        cls, plan = type(core), Plan("MiniGrid", [])
        for name in _BYPASSED:
            if getattr(cls, name) is not getattr(_base_of(core), name):
                raise StaysInPython(f"all of it, since {cls.__name__} has its own {name}", False)
        named = [(vars(sys.modules[home]), name) for home, names in _GLOBALS.items() for name in names]
        plan.settings = {name: home[name] for home, name in named}
        base, grid, wall = map(object.__new__, (_base_of(core), plan.settings["Grid"], plan.settings["Wall"]))
        # A level's own step() and gen_obs() may call the base's.
        methods = [(core, "gen_obs_grid"), (core, "front_pos"), (base, "step"), (wall, "__init__"), (wall, "encode")]
        for holder, method in (*methods, (wall, "see_behind"), *((grid, name) for name in _OF_THE_GRID)):
            follow(holder, plan.watches, method)
        plan.watches += named
        if cls.__getattribute__ is not object.__getattribute__ or any(hasattr(cls, name) for name in _READ):
            raise StaysInPython(f"{cls.__name__} computes an attribute that a step reads", False)
        if [getattr(plan.settings["Actions"], name, None) for name in _ACTIONS] != list(range(len(_ACTIONS))):
            raise StaysInPython("MiniGrid's actions have been patched")
        return plan

    def specimens(self, core: Any) -> Iterable[Specimen]:
        level = sys.modules["minigrid.envs.doorkey"].DoorKeyEnv
        return [Specimen(functools.partial(level, 6, 20, see_through_walls=sees), 40) for sees in (False, True)]

    def inner_objects(self, core: Any) -> list[Any]:
        if not _base_of(core):
            return []
        homes = (
            module for name, module in list(sys.modules.items()) if name.startswith("minigrid.") and ".core" in name
        )
        held = itertools.chain.from_iterable(vars(module).values() for module in homes)
        classes = {one for one in held if isinstance(one, type) and one.__module__.startswith(self.modules)}
        return [*classes, core.grid]

    def may_share_a_process(self, stack: list[Any]) -> bool:
        """In some releases, this wrapper draws from NumPy's global stream."""
        return not any(type(layer).__name__ == "StochasticActionWrapper" for layer in stack)

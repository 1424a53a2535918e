"""Recognises Gymnasium's Box2D envs."""

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import gymnasium as gym
from envring._envs.families.box2d import journal, library, worlds
from envring._envs.families.family import Family
from envring._envs.stack.recognition import Plan, Specimen, StaysInPython, check_tested, watched
from envring._shared.imports import codes_in
from envring._shared.patches import unpatched


def _prepare(core: Any, plan: Plan) -> None:
    """Adds to the plan each upper-case constant of the env's module as a setting, since users change them."""
    plan.leases += library.mend()
    box2d, module = sys.modules["Box2D"], vars(sys.modules[type(core).__module__])
    for name in (name for name in module if name.isupper() or name == "ContactDetector"):
        plan.watches.append((module, name))
        if hasattr(module[name], "dtype"):
            raise StaysInPython(f"{name} in {type(core).__name__}'s module is not a plain number")
        plan.settings[name] = module[name]
    listener = module["ContactDetector"]
    plan.watches.append(listener)
    methods = {name: member for name, member in vars(listener).items() if callable(member)}
    if methods.keys() != {"__init__", "BeginContact", "EndContact"} or any(
        getattr(method, "__globals__", None) is not module for method in methods.values()
    ):
        raise StaysInPython(f"{type(core).__name__}'s ContactDetector has been patched")
    check_tested(listener.BeginContact)
    check_tested(listener.EndContact)
    plan.settings.update(
        library=library.find(), world=box2d.b2World, body=box2d.b2Body, joint=box2d.b2RevoluteJoint,
        listener=listener,
    )  # fmt: skip


def _prepare_lander(core: Any, plan: Plan) -> None:
    _prepare(core, plan)
    continuous, wind = (bool(watched(core, name, plan)) for name in ("continuous", "enable_wind"))
    if not continuous and watched(core, "action_space", plan) != gym.spaces.Discrete(4):
        raise StaysInPython("LunarLander's action space has been replaced")
    exhaust, parts = core.render_mode is not None, worlds.LanderParts(plan.settings)
    plan.variety = (continuous, wind, exhaust)
    plan.settings.update(
        continuous=continuous, wind=wind, exhaust=exhaust, rebuild=parts.rebuild, particle=parts.particle,
        particle_fixture=parts.particle_fixture,
    )  # fmt: skip


def _landers(core: Any) -> Iterator[Specimen]:
    make = functools.partial(core.__class__, core.render_mode, core.continuous, enable_wind=core.enable_wind)
    yield Specimen(make, steps=130, episode_steps=10, hidden=_scene)


def _prepare_walker(core: Any, plan: Plan) -> None:
    _prepare(core, plan)
    reset = unpatched(type(core))["reset"]
    (report,) = (code for code in codes_in(reset.__code__) if code.co_name == "ReportFixture")
    plan.settings.update(report=report, rebuild=functools.partial(worlds.rebuild_walker, reset))


def _walkers(core: Any) -> Iterator[Specimen]:
    yield Specimen(type(core), steps=60, episode_steps=10, hidden=_scene)


def _scene(env: Any) -> Any:
    """The rays, the moving bodies and the scenery."""
    own = vars(env)
    moving = [*env.legs, own.get("lander") or env.hull, *own.get("particles", ())]
    rays = [(ray.fraction, *ray.p1, *ray.p2) for ray in own.get("lidar", ())]
    scenery = [own.get(name) for name in ("sky_polys", "terrain_poly", "cloud_poly")]
    return rays, [(*body.position, body.angle, body.mass, _notes(body)) for body in moving], scenery


def _notes(body: Any) -> Any:
    return [item for item in vars(body).items() if item[0] not in ("this", "joint")]


def _is_lander(core: Any) -> bool:
    return type(core).__name__ == "LunarLander"


_PACKAGE = "gymnasium.envs.box2d."
_LANDER, _WALKER = f"{_PACKAGE}lunar_lander.LunarLander", f"{_PACKAGE}bipedal_walker.BipedalWalker"


class Box2D(Family):
    classes: ClassVar = {_LANDER: "LunarLander", _WALKER: "BipedalWalker"}
    methods = ("step", "reset")
    modules = (_PACKAGE,)
    libraries = ("Box2D",)
    journals: ClassVar = {
        _LANDER: journal.LanderJournal,
        _WALKER: journal.WalkerJournal,
        f"{_PACKAGE}car_racing.CarRacing": journal.CarJournal,
    }

    def prepare(self, core: Any, plan: Plan) -> None:
        (_prepare_lander if _is_lander(core) else _prepare_walker)(core, plan)

    def specimens(self, core: Any) -> Iterable[Specimen]:
        return (_landers if _is_lander(core) else _walkers)(core)

    def state_names(self, core: Any) -> tuple[str, ...]:
        if _is_lander(core):
            return "game_over", "prev_shaping", "helipad_x1", "helipad_x2", "helipad_y", "wind_idx", "torque_idx"
        return "game_over", "prev_shaping", "scroll", "lidar_render"

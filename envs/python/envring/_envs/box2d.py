"""Recognises Gymnasium's Box2D envs for envs/box2d/."""

import functools
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from envring._envs import box2d_library, box2d_worlds
from envring._envs.recognition import Direct, Plan, Specimen, StaysInPython, codes_in, watched
from envring._envs.switches import members_of


def _prepare(core: Any, plan: Plan) -> None:
    """Adds to the plan each upper-case constant of the env's module as a setting, since users change them."""
    box2d_library.mend_leak()
    box2d_library.mend_listeners()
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
    plan.settings.update(
        library=box2d_library.find(), world=box2d.b2World, body=box2d.b2Body, joint=box2d.b2RevoluteJoint,
        listener=listener,
    )  # fmt: skip


def _prepare_lander(core: Any, plan: Plan) -> None:
    _prepare(core, plan)
    continuous, wind = (bool(watched(core, name, plan)) for name in ("continuous", "enable_wind"))
    if not continuous and watched(core, "action_space", plan) != gym.spaces.Discrete(4):
        raise StaysInPython("LunarLander's action space has been replaced")
    exhaust, parts = core.render_mode is not None, box2d_worlds.LanderParts(plan.settings)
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
    reset = members_of(type(core))["reset"]
    (report,) = (code for code in codes_in(reset.__code__) if code.co_name == "ReportFixture")
    plan.settings.update(report=report, rebuild=functools.partial(box2d_worlds.rebuild_walker, reset))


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


_STATE = ("game_over", "prev_shaping")
ENVS = {
    "gymnasium.envs.box2d.lunar_lander.LunarLander": Direct(
        "LunarLander",
        _prepare_lander,
        _landers,
        resets=True,
        state=(*_STATE, "helipad_x1", "helipad_x2", "helipad_y", "wind_idx", "torque_idx"),
    ),
    "gymnasium.envs.box2d.bipedal_walker.BipedalWalker": Direct(
        "BipedalWalker", _prepare_walker, _walkers, resets=True, state=(*_STATE, "scroll", "lidar_render")
    ),
}

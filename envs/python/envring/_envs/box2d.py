"""Recognises Gymnasium's Box2D envs for envs/box2d/, and mends the leak in Box2D's binding."""

import ctypes
import functools
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from envring._envs.recognition import Direct, Plan, Specimen, StaysInPython, codes_in, watched
from envring._envs.switches import members_of

_VIEW = ("FPS", "SCALE", "VIEWPORT_W", "VIEWPORT_H")
_LANDER = (
    "MAIN_ENGINE_POWER", "MAIN_ENGINE_Y_LOCATION", "SIDE_ENGINE_POWER", "SIDE_ENGINE_AWAY", "SIDE_ENGINE_HEIGHT",
    "LEG_DOWN",
)  # fmt: skip
_WALKER = ("SPEED_HIP", "SPEED_KNEE", "MOTORS_TORQUE", "LIDAR_RANGE", "TERRAIN_LENGTH", "TERRAIN_GRASS", "TERRAIN_STEP")
_RAY_CAST = "_ZNK7b2World7RayCastEP17b2RayCastCallbackRK6b2Vec2S4_"


@functools.cache
def _mend_leak() -> None:
    """The binding takes a shape from Python when a b2FixtureDef gets it, and never frees it.

    From now on in this process, the shape stays Python's and the definition holds it. A fixture has its own copy.
    """
    cls = sys.modules["Box2D"].b2FixtureDef
    original = cls.shape

    def get_shape(self: Any) -> Any:
        view = original.fget(self)
        if view is not None:
            view._owner = vars(self).get("_shape")
        return view

    def set_shape(self: Any, shape: Any) -> None:
        is_pythons = getattr(shape, "thisown", False)
        original.fset(self, shape)
        self._shape = shape
        if is_pythons:
            shape.thisown = True

    cls.shape = property(get_shape, set_shape, doc=original.__doc__)


def _take_constants(core: Any, plan: Plan, names: tuple[str, ...]) -> None:
    _mend_leak()
    module = vars(sys.modules[type(core).__module__])
    for name in (*_VIEW, *names):
        plan.watches.append((module, name))
        plan.settings[name] = module[name]
        if type(module[name]) not in (int, float):
            raise StaysInPython(f"{name} in {type(core).__name__}'s module is not a plain number")


def _prepare_lander(core: Any, plan: Plan) -> None:
    _take_constants(core, plan, _LANDER)
    continuous, wind = (bool(watched(core, name, plan)) for name in ("continuous", "enable_wind"))
    if not continuous and watched(core, "action_space", plan) != gym.spaces.Discrete(4):
        raise StaysInPython("LunarLander's action space has been replaced")
    box2d = sys.modules["Box2D"]
    speck = box2d.b2CircleShape(radius=2 / plan.settings["SCALE"])
    plan.settings.update(
        continuous=continuous,
        wind=wind,
        exhaust=core.render_mode is not None,
        particle=box2d.b2BodyDef(type=box2d.b2_dynamicBody),
        particle_fixture=box2d.b2FixtureDef(shape=speck, friction=0.1, restitution=0.3, categoryBits=0x100, maskBits=1),
    )
    plan.variety = (continuous, wind, core.render_mode is not None)


def _landers(core: Any) -> Iterator[Specimen]:
    make = functools.partial(type(core), core.render_mode, core.continuous, enable_wind=core.enable_wind)
    yield Specimen(make, steps=120, hidden=_bodies)


@functools.cache
def _rays() -> dict[str, Any]:
    box2d = sys.modules["Box2D"]
    library = ctypes.CDLL(sys.modules["Box2D._Box2D"].__file__)
    if not box2d.__version__.startswith("2.3.") or not hasattr(library, _RAY_CAST):
        raise StaysInPython(f"BipedalWalker: Box2D {box2d.__version__} does not offer the ray cast of 2.3.10")
    world = box2d.b2World()
    fixture = world.CreateStaticBody().CreateCircleFixture(radius=1)
    offset = int(fixture.filterData.this) - int(fixture.this)
    if not 0 < offset < 256:
        raise StaysInPython(f"BipedalWalker: Box2D {box2d.__version__} has its fixtures in an unknown form")
    return {
        "cast": ctypes.cast(library[_RAY_CAST], ctypes.c_void_p).value,
        "filter_offset": offset,
        "world": type(world),
    }


def _prepare_walker(core: Any, plan: Plan) -> None:
    _take_constants(core, plan, _WALKER)
    reset = members_of(type(core))["reset"]
    reports = (code for code in codes_in(reset.__code__) if code.co_name == "ReportFixture")
    is_own = reset.__globals__ is vars(sys.modules[type(core).__module__])
    plan.settings.update(_rays(), report=next(reports, None) if is_own else None)
    if plan.settings["report"] is None:
        raise StaysInPython("BipedalWalker.reset has been patched")


def _walkers(core: Any) -> Iterator[Specimen]:
    yield Specimen(type(core), steps=60, hidden=_bodies)


def _bodies(env: Any) -> Any:
    moving = (body for body in env.world.bodies if body.mass)
    rays = [(ray.fraction, *ray.p1, *ray.p2) for ray in vars(env).get("lidar", ())]
    return rays, [(*body.position, body.angle, body.mass) for body in moving]


ENVS = {
    "gymnasium.envs.box2d.lunar_lander.LunarLander": Direct("LunarLander", _prepare_lander, _landers),
    "gymnasium.envs.box2d.bipedal_walker.BipedalWalker": Direct("BipedalWalker", _prepare_walker, _walkers),
}

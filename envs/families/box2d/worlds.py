"""The resets of the Box2D envs, but for their last step. They make the same worlds as Gymnasium's, in less time.

A long reset holds up every env of a pool. Most of the time of Gymnasium's goes into making a new definition for each
body and fixture. The order of making is part of the result, since Box2D's order of solving follows from it.
"""

import functools
import itertools
import math
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

_LANDER_COLOURS = {"color1": (128, 102, 230), "color2": (77, 77, 128)}


def _has_a_plain_stream(core: Any) -> bool:
    return type(core._np_random) is np.random.Generator


def _add_body(world: Any, definition: Any, fixture: Any) -> Any:
    body = world._b2World__CreateBody(definition)
    body._b2Body__CreateFixture(fixture)
    return body


class LanderParts:
    """The definitions that LunarLander's resets reuse. `constants` has those of the env's module."""

    def __init__(self, constants: dict[str, Any]) -> None:
        box2d = self._box2d = sys.modules["Box2D"]
        c = self._constants = types.SimpleNamespace(**constants)
        self._outline = list(c.LANDER_POLY)
        self._width, self._height = c.VIEWPORT_W / c.SCALE, c.VIEWPORT_H / c.SCALE
        moving = functools.partial(box2d.b2BodyDef, type=box2d.b2_dynamicBody)
        solid = functools.partial(box2d.b2FixtureDef, maskBits=1)  # collides with the ground only

        self._still, self._edge = box2d.b2BodyDef(), box2d.b2EdgeShape()
        self._floor = box2d.b2FixtureDef(shape=box2d.b2EdgeShape(vertices=[(0, 0), (self._width, 0)]))
        self._slope = box2d.b2FixtureDef(shape=self._edge, friction=0.1)
        hull = box2d.b2PolygonShape(vertices=[(x / c.SCALE, y / c.SCALE) for x, y in self._outline])
        self._hull = moving(position=(self._width / 2, self._height))
        self._hull_fixture = solid(shape=hull, density=5, friction=0.1, categoryBits=0x10)
        strut = box2d.b2PolygonShape(box=(c.LEG_W / c.SCALE, c.LEG_H / c.SCALE))
        self._leg_fixture, self._legs = solid(shape=strut, density=1, categoryBits=0x20), []
        for side, limits in ((-1, (0.9 - 0.5, 0.9)), (1, (-0.9, 0.5 - 0.9))):
            reach = side * c.LEG_AWAY / c.SCALE
            spring = box2d.b2RevoluteJointDef(
                localAnchorB=(reach, c.LEG_DOWN / c.SCALE), referenceAngle=0.05 * side,
                enableLimit=True, lowerAngle=limits[0], upperAngle=limits[1],
                enableMotor=True, maxMotorTorque=c.LEG_SPRING_TORQUE, motorSpeed=0.3 * side,
            )  # fmt: skip
            self._legs.append((moving(position=(self._width / 2 - reach, self._height), angle=0.05 * side), spring))

        speck = box2d.b2CircleShape(radius=2 / c.SCALE)
        self.particle = moving()
        self.particle_fixture = solid(shape=speck, friction=0.1, restitution=0.3, categoryBits=0x100)

    def _add_moon(self, core: Any) -> None:
        """Eleven points, each smoothed with its neighbours. Those in the middle are level, for the pad."""
        xs, pad = [self._width / 10 * i for i in range(11)], self._height / 4
        raw = (self._height / 2 * core._np_random.random(12)).tolist()
        raw[3:8] = [pad] * 5
        points = [(x, 0.33 * (raw[i - 1] + raw[i] + raw[i + 1])) for i, x in enumerate(xs)]
        core.helipad_x1, core.helipad_x2, core.helipad_y = xs[4], xs[6], pad
        core.sky_polys = [[a, b, (b[0], self._height), (a[0], self._height)] for a, b in itertools.pairwise(points)]
        moon = core.moon = _add_body(core.world, self._still, self._floor)
        moon.color1 = moon.color2 = (0.0, 0.0, 0.0)
        for self._edge.vertex1, self._edge.vertex2 in itertools.pairwise(points):
            moon._b2Body__CreateFixture(self._slope)

    def rebuild(self, core: Any) -> bool:
        c = self._constants
        if not _has_a_plain_stream(core) or self._outline != c.LANDER_POLY:
            return False
        core._destroy()
        world = core.world = self._box2d.b2World((0, core.gravity))
        world.contactListener = world.contactListener_keepref = c.ContactDetector(core)
        core.game_over, core.prev_shaping, rng = False, None, core._np_random
        self._add_moon(core)
        lander = core.lander = _add_body(world, self._hull, self._hull_fixture)
        vars(lander).update(_LANDER_COLOURS)
        lander.ApplyForceToCenter([2 * c.INITIAL_RANDOM * rng.random() - c.INITIAL_RANDOM for _ in "xy"], True)
        if core.enable_wind:
            core.wind_idx, core.torque_idx = (rng.integers(-9999, 9999) for _ in range(2))
        core.legs = []
        for definition, spring in self._legs:
            leg = _add_body(world, definition, self._leg_fixture)
            spring.bodyA, spring.bodyB = lander, leg
            vars(leg).update(ground_contact=False, **_LANDER_COLOURS, joint=world._b2World__CreateJoint(spring))
            core.legs.append(leg)
        core.drawlist = [lander, *core.legs]
        return True


def _add_meadow(core: Any, c: Any, _hardcore: bool) -> None:
    """A random walk that is drawn back to its first height. It pauses for a point between stretches of grass."""
    rng, heights = core._np_random, []
    height, slope, left, pauses = c.TERRAIN_HEIGHT, 0.0, c.TERRAIN_STARTPAD, False
    for i in range(c.TERRAIN_LENGTH):
        if not pauses:
            slope = 0.8 * slope + 0.01 * ((height < c.TERRAIN_HEIGHT) - (height > c.TERRAIN_HEIGHT))
            if i > c.TERRAIN_STARTPAD:
                slope += (2 * rng.random() - 1) / c.SCALE
            height += slope
        heights.append(height)
        left -= 1
        if pauses := left == 0:
            left = int(rng.integers(c.TERRAIN_GRASS // 2, c.TERRAIN_GRASS))
    core.terrain_x, core.terrain_y = [i * c.TERRAIN_STEP for i in range(c.TERRAIN_LENGTH)], heights

    stretches = list(itertools.pairwise(zip(core.terrain_x, heights, strict=True)))
    core.terrain_poly = [([a, b, (b[0], 0), (a[0], 0)], (102, 153, 76)) for a, b in stretches]
    world, still, fixture, edge = core.world, c.Box2D.b2BodyDef(), core.fd_edge, core.fd_edge.shape
    core.terrain, edge.vertices = [], stretches[0]
    for (edge.vertex1, edge.vertex2), green in zip(stretches, itertools.cycle([(76, 255, 76), (76, 204, 76)])):
        body = _add_body(world, still, fixture)
        body.color1 = body.color2 = green
        core.terrain.append(body)
    core.terrain.reverse()


def _add_clouds(core: Any, c: Any) -> None:
    """Adds the clouds, each a flat pentagon with ragged corners."""
    step, angles = c.TERRAIN_STEP, [3.14 * 2 * corner / 5 for corner in range(5)]
    corners = [(15 * step * math.sin(angle), 5 * step * math.cos(angle)) for angle in angles]
    core.cloud_poly, y = [], c.VIEWPORT_H / c.SCALE * 3 / 4
    for place, *noise in core._np_random.random((c.TERRAIN_LENGTH // 20, 11)).tolist():
        x, ragged = c.TERRAIN_LENGTH * place * step, zip(corners, noise[::2], noise[1::2], strict=True)
        outline = [(x + dx + 5 * step * u, y + dy + 5 * step * v) for (dx, dy), u, v in ragged]
        core.cloud_poly.append((outline, min(outline)[0], max(outline)[0]))


def rebuild_walker(reset: Callable[[Any], Any], core: Any) -> bool:
    """Runs the class's own reset(), with our functions in place of three of its methods."""
    if not _has_a_plain_stream(core):
        return False
    module = sys.modules[type(core).__module__]
    ours: dict[str, Any] = {"_generate_clouds": functools.partial(_add_clouds, core, module), "step": lambda _: [None]}
    if not core.hardcore:
        ours["_generate_terrain"] = functools.partial(_add_meadow, core, module)
    vars(core).update(ours)
    try:
        reset(core)
    finally:
        for name in ours:
            delattr(core, name)
    return True

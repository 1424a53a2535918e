"""Box2D gives no way to save a world's contacts, so the episode is replayed in a new world."""

import ctypes
import hashlib
import struct
from typing import Any

import numpy as np
from envring._envs.families.box2d.library import has_a_known_layout
from envring._envs.saving.errors import Unsaveable
from envring._envs.saving.journals import Journal, generator_with
from envring._shared.patches import unpatched

# Box2D 2.3's b2DynamicTree, which a b2BroadPhase starts with, and its nodes.
_TREE = struct.Struct("iPiii")  # the root, the nodes, their count, their capacity and the first free one
_NODE_WORDS, _NEXT = 10, 6
_MOST_NODES = 1 << 16


def _tree_of(world: Any) -> tuple[int, int, np.ndarray]:
    """The address of the world's tree, its count of nodes, and a view of each node's link to the next free one."""
    address = int(world.contactManager.broadPhase.this)
    _, nodes, count, capacity, _ = _TREE.unpack(ctypes.string_at(address, _TREE.size))
    words = np.frombuffer((ctypes.c_int32 * (capacity * _NODE_WORDS)).from_address(nodes), np.int32)
    return address, count, words[_NEXT::_NODE_WORDS]


def _first_free(address: int) -> ctypes.c_int32:
    return ctypes.c_int32.from_address(address + _TREE.size - 4)


def _free_nodes(world: Any) -> np.ndarray | None:
    """All that an emptied world remembers: the order in which it will number fixtures, and so solve contacts."""
    address, count, links = _tree_of(world)
    return None if count else np.append(np.int32(_first_free(address).value), links)


def _set_free_nodes(world: Any, saved: np.ndarray) -> None:
    if not has_a_known_layout():
        raise ValueError("the saved world opens only under Box2D 2.3")
    first, *following = np.asarray(saved, np.int32).ravel().tolist()
    seen, node = set(), first
    while 0 <= node < len(following) and node not in seen:
        seen.add(node)
        node = following[node]
    if node != -1 or len(seen) != len(following) or len(seen) > _MOST_NODES:
        raise ValueError("the saved world is corrupted")
    body = world.CreateStaticBody()
    while len(_tree_of(world)[2]) < len(following):
        body.CreateCircleFixture(radius=1)
    world.DestroyBody(body)
    address, _, links = _tree_of(world)
    links[:], _first_free(address).value = following, first


def _digest(world: Any) -> str:
    numbers = list(world.gravity)
    for body in world.bodies:
        numbers += [*body.position, body.angle, *body.linearVelocity, body.angularVelocity, body.awake, body.mass]
        numbers += [body.inertia, body.linearDamping, body.angularDamping, body.gravityScale]
        numbers += [number for fixture in body.fixtures for number in (fixture.friction, fixture.restitution)]
    return hashlib.sha256(np.array(numbers).tobytes()).hexdigest()[:32]


class Box2DJournal(Journal):
    most_steps = 1 << 15
    keeps_its_world = True

    def __init__(self, core: Any, base: type) -> None:
        super().__init__(core, base)
        self._is_too_long = False

    def on_reset(self, seed: Any, options: Any) -> None:
        if not (seed is None or (isinstance(seed, int) and seed >= 0)):
            return  # the reset will refuse this seed
        super().on_reset(seed, options)
        core, free, self._is_too_long = self.core, None, False
        if self.keeps_its_world and has_a_known_layout() and type(core)._destroy is vars(self.base)["_destroy"]:
            core._destroy()  # the reset is about to do the same
            free = _free_nodes(core.world)
        bits = getattr(core.np_random, "bit_generator", None) if seed is None else None
        randomizes = options.get("randomize", True) if isinstance(options, dict) else True
        self._events.append((0, "reset", seed, bool(randomizes), bits and bits.state, free))

    def on_full(self) -> None:
        self._tape.rows = b""
        self._events, self._is_too_long = [], True

    def save(self, checks: bool) -> dict[str, Any]:
        name = f"{type(self.core).__name__}.world"
        if self.keeps_its_world and not has_a_known_layout():
            raise Unsaveable(f"{name} can be saved only under Box2D 2.3")
        if self._is_too_long:
            raise Unsaveable(f"{name} cannot be saved in an episode of over {self.most_steps:,} steps")
        saved = {**super().save(checks), "world": _digest(self.core.world)}
        if checks and _digest(self._replayed(saved).world) != saved["world"]:
            raise Unsaveable(f"{name} cannot be saved, since more than the env's own step() and reset() has changed it")
        return saved

    def _replayed(self, saved: dict[str, Any]) -> Any:
        """Replays the saved episode on a new env of the library's own class, and returns that env."""
        env = self.base()
        env._render = env.render = lambda *_: None
        for kind, *arguments in self._replay(env, saved) if saved["has_begun"] else ():
            if kind == "render":
                for particle in env.particles:
                    particle.ttl -= 0.15
                env._clean_particles(False)
                continue
            seed, randomizes, stream, free = arguments
            if free is not None:
                _set_free_nodes(env.world, free)
            env._np_random = generator_with(stream) if stream else None
            env.step = lambda _: [None]  # the step that ends a reset is the first row
            unpatched(self.base)["reset"](env, seed=seed, options={"randomize": randomizes})
        return env

    def load(self, saved: dict[str, Any]) -> None:
        core, env = self.core, self._replayed(saved)
        if saved["has_begun"] and _digest(env.world) != saved["world"]:
            raise ValueError(
                "replaying the saved episode has given another world. Gymnasium, Box2D and the constants of the "
                "env's module must be those that the snapshot was taken with."
            )
        vars(self.base)["_destroy"](core)
        vars(core).update({name: value for name, value in vars(env).items() if name in self.parts})
        # Not through world.contactListener, which in box2d-py reads what any world was given last.
        for name, listener in (*vars(core).items(), *vars(core.world).items()):
            if name.startswith("contactListener_"):
                listener.env = core
        super().load(saved)
        self._is_too_long = False


class LanderJournal(Box2DJournal):
    """LunarLander's journal. It notes frames too: with a render mode, the exhaust is bodies that each frame ages."""

    methods = ("step", "reset", "render")
    keeps_its_world = False
    parts = ("world", "moon", "lander", "legs", "particles", "drawlist", "sky_polys")
    settings = ("gravity", "wind_power", "turbulence_power", "enable_wind", "continuous", "render_mode")

    def on_render(self) -> None:
        if self.core.render_mode is None or not self.core.particles or self._is_too_long:
            return
        self._events.append((self._tape.steps, "render"))
        if len(self._events) > 2 * self.most_steps:
            self.on_full()


class WalkerJournal(Box2DJournal):
    parts = (
        "world", "terrain", "hull", "legs", "joints", "drawlist", "lidar", "fd_polygon", "fd_edge", "terrain_poly",
        "cloud_poly", "terrain_x", "terrain_y",
    )  # fmt: skip
    settings = ("hardcore",)


class CarJournal(Box2DJournal):
    parts = ("world", "contactListener_keepref", "road", "car", "fd_tile", "road_poly", "track")
    settings = ("continuous", "domain_randomize", "lap_complete_percent", "road_color", "bg_color", "grass_color")

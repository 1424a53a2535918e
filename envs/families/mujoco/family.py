"""Recognises Gymnasium's MuJoCo envs. Their native envs step the Python env's own model and data."""

import copy
import functools
import re
import struct
import sys
import types
from collections.abc import Callable
from typing import Any, ClassVar

from envring._envs.chunks.later import DrawLater, StepLater
from envring._envs.families import built_in
from envring._envs.families.family import CoreSaver, Parameters, Recipe, Returned
from envring._envs.families.mujoco import drawing, gpus, later_frames, object_kinds, offsets, physics, state
from envring._envs.saving.format import Fields
from envring._envs.saving.kind import is_a
from envring._envs.stack.recognition import Plan, StaysInPython, full_name
from envring._shared import patches
from envring._shared.patches import Lease

_CLASS = re.compile(r"gymnasium\.envs\.mujoco\.\w+_(v\d+)\.(\w+)Env")
_DRAWN = {"ReacherEnv": ("goal",), "PusherEnv": ("goal_pos", "cylinder_pos")}
_MOST_OBJECTS = 20_000
_warnings_shown: set[str] = set()


@functools.cache
def _id_of(cls: type) -> str | None:
    found = _CLASS.fullmatch(full_name(cls))
    return env_id if found and (env_id := f"{found[2]}-{found[1]}") in built_in.ids() else None


def _show_warning(message: str) -> None:
    kind = re.split(r"\d", message)[0]
    if kind not in _warnings_shown:
        _warnings_shown.add(kind)
        print(f"MuJoCo: {message}", file=sys.stderr)


def _route_warnings(mujoco: Any) -> patches.Lease | None:
    if mujoco.get_mju_user_warning() is not None:
        return None
    mujoco.set_mju_user_warning(_show_warning)
    return patches.Lease(patches.Patch.MUJOCO_WARNINGS, lambda: mujoco.set_mju_user_warning(None))


def _is_gymnasiums(core: Any) -> bool:
    """Whether it is a MujocoEnv, of any subclass."""
    return "mujoco_renderer" in getattr(core, "__dict__", ())


def _is_shimmys(core: Any) -> bool:
    return type(core).__module__ == "shimmy.dm_control_compatibility"


def _models_in(core: Any) -> list[Any]:
    """The models that the fewest attributes lead to. Further off may be a planner's or a renderer's."""
    level, seen = {id(core): core}, {id(core)}
    while "mujoco" in sys.modules and level and len(seen) < _MOST_OBJECTS:
        if models := [one for one in level.values() if is_a(one, "mujoco", "MjModel")]:
            return models
        holders = (one for one in level.values() if not issubclass(type(one), type | types.ModuleType))
        held = (part for one in holders for part in getattr(one, "__dict__", {}).values())
        level = {id(part): part for part in held if id(part) not in seen}
        seen |= level.keys()
    return []


class MuJoCo(built_in.BuiltInFamily):
    modules = (
        "gymnasium.envs.mujoco.", "dm_control.mujoco.engine", "dm_control.rl.control", "dm_control.suite.", "dm_env.",
        "shimmy.dm_control_compatibility",
    )  # fmt: skip
    libraries = ("mujoco",)
    variables = ("MUJOCO_",)
    kinds: ClassVar = {"data": object_kinds.Data(), "model": object_kinds.Model()}
    frees_the_gil = True
    columns: ClassVar = {"body_inertia": 3, "geom_friction": 3}
    inert = frozenset({"camera_id", "camera_name", "fullpath", "model", "mujoco_renderer", "observation_structure"})
    fixtures = (*built_in.BuiltInFamily.fixtures, "data", "model")

    def knows(self, core: Any) -> bool:
        return _id_of(core.__class__) is not None

    def layer_of(self, core: Any) -> str:
        return "MuJoCo"

    def name_of(self, core: Any) -> str:
        return str(_id_of(core.__class__))

    def state_names(self, core: Any) -> tuple[str, ...]:
        return "data", *_DRAWN.get(type(core).__name__, ())

    def overwritten_by_resets(self, core: Any) -> tuple[str, ...]:
        return ("init_qpos",) if type(core).__name__ == "PusherEnv" else ()

    def simulator_kwargs(self, core: Any) -> Fields:
        """As in loan.h and offsets.h."""
        try:
            places = offsets.kwargs_for(core.model, core.data)
        except (LookupError, OSError, AttributeError) as error:
            raise StaysInPython(f"{self.name_of(core)}: {error}") from None
        return places | {f"mujoco.{name}": struct.pack("P", vars(core)[name]._address) for name in ("model", "data")}

    def sizes_of(self, core: Any) -> tuple[int, ...]:
        return offsets.sizes_of(core.model)

    def scratch_copy(self, core: Any) -> Any:
        copied = super().scratch_copy(core)
        copied.data, copied.mujoco_renderer = copy.copy(core.data), None
        return copied

    def prepare(self, core: Any, plan: Plan) -> None:
        if offsets.has_callbacks():
            raise StaysInPython(f"{self.name_of(core)}: a MuJoCo callback is set")
        plan.settings.update(mujoco=sys.modules["mujoco"], model=core.model, data=core.data)

    def catch_up(self, core: Any) -> None:
        """Computes the contact forces. The time is zero after a reset, which leaves none."""
        if core.data.time != 0:
            sys.modules["mujoco"].mj_rnePostConstraint(core.model, core.data)

    def saver_of(self, core: Any) -> CoreSaver:
        return state.Saver(self, core)

    def parameters_of(self, core: Any) -> Parameters:
        return state.ModelParameters(core.model)

    def recipe_for(self, core: Any) -> Recipe:
        if sys.modules["mujoco"].get_mju_user_warning() not in (None, _show_warning):
            raise StaysInPython("MuJoCo's warnings go to a function of the user's", False)
        recipe = super().recipe_for(core)
        return Recipe(recipe.id, recipe.kwargs | {"mujoco.in_threads": True})

    def recipe_for_copies(self, core: Any, recipe: Recipe) -> Recipe:
        (checksum,) = physics.Original.of(core.model).identity.values()
        return Recipe(recipe.id, recipe.kwargs | {"mujoco.data": None, "mujoco.checksum": checksum})

    def copy_parts(self, core: Any) -> dict[int, Any]:
        model = copy.copy(core.model)
        return {id(core.model): model, id(core.data): type(core.data)(model)}

    def state_to_lend(self, core: Any) -> None:
        return None

    def take_back(self, core: Any, returned: Returned, was_made_since: bool) -> None:
        saved = returned["saved"]
        if was_made_since:
            self.parameters_of(core).apply(saved["parameters"])
            if returned["simulator"] is None:
                return state.load(core, saved["state"])
            physics.copy_data(core.data, returned["simulator"])
        if returned["was_reset"]:
            state.load_drawn(core, saved["state"])
        self.catch_up(core)

    def patches(self, in_a_worker: bool) -> list[Lease]:
        if not in_a_worker:
            return drawing.headless()
        warnings = patches.on_import(patches.Patch.MUJOCO_WARNINGS, "mujoco", _route_warnings)
        return [*drawing.headless(), *gpus.on_the_workers_gpu(), warnings]

    def may_share_a_process(self, stack: list[Any]) -> bool:
        core = stack[-1]
        if _is_shimmys(core) and full_name(type(core._env)) != "dm_control.rl.control.Environment":
            return False
        return not ((_is_gymnasiums(core) or _is_shimmys(core)) and offsets.has_callbacks())

    def inner_objects(self, core: Any) -> list[Any]:
        return [core._env, core._env.task, core._env.physics] if _is_shimmys(core) else []

    def files_of(self, core: Any) -> list[str]:
        path = getattr(core, "__dict__", {}).get("fullpath")
        return [path] if isinstance(path, str) else []

    def parameters_in(self, core: Any) -> Parameters | None:
        models = _models_in(core)
        if len(models) > 1:
            raise ValueError(f"it holds {len(models)} MuJoCo models, and envring cannot tell which of them it steps")
        return state.ModelParameters(models[0]) if models else None

    def is_scenery(self, layer: Any, name: str) -> bool:
        return name == "mujoco_renderer"

    def is_a_window(self, value: Any) -> bool:
        homes = ("gymnasium.envs.mujoco.mujoco_rendering", "mujoco.render", "mujoco.viewer")
        return str(type(value).__module__).startswith(homes)

    def draw_following(self, core: Any) -> Callable[[], Any] | None:
        return functools.partial(drawing.render_following, core) if _is_gymnasiums(core) else None

    def draw_later(self, core: Any, keeps: bool) -> DrawLater | None:
        return later_frames.draw_later(core, keeps)

    def step_later(self, core: Any, keeps: bool) -> StepLater | None:
        return later_frames.step_later(core, keeps)

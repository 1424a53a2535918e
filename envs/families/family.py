"""What envring asks of a family of envs. `core` is always the env at the bottom of a stack."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Protocol, TypedDict

import numpy as np
from envring._envs.chunks.later import DrawLater, StepLater
from envring._envs.saving import plain
from envring._envs.saving.format import Fields, SavedEnv
from envring._envs.saving.journals import Journal
from envring._envs.saving.kind import Kind
from envring._envs.stack.layers import set_or_drop
from envring._envs.stack.recognition import (
    KnownWrapper,
    Part,
    Plan,
    Specimen,
    StaysInPython,
    follow,
    full_name,
    is_plain,
    watched,
)
from envring._shared.patches import Lease

STREAM = frozenset({"_np_random", "_np_random_seed"})
# What Gymnasium's envs keep for pygame.
WINDOWS = frozenset({"clock", "isopen", "screen", "surf", "window", "window_surface"})
# Attributes that have no bearing on a step or a reset.
_INERT = frozenset({
    "_cached_spec", "_ezpickle_args", "_ezpickle_kwargs", "action_space", "height", "metadata", "observation_space",
    "render_mode", "screen_dim", "screen_height", "screen_width", "spec", "width",
})  # fmt: skip


@dataclasses.dataclass
class Recipe:
    """A built-in env, as server/worker/native/native_envs.h takes it."""

    id: str
    kwargs: Fields


class Returned(TypedDict):
    """What NativeEnvs::give_back() knows of an env that was lent. It counts from the start of the loan."""

    saved: SavedEnv
    seed: int | np.ndarray | None  # the last one, as words if it is large, or -1 if a stream was loaded
    was_reset: bool  # or loaded
    new_steps: int
    simulator: int | None  # the address of its simulator's state, or None right after a load
    episodes: bytes  # the return, the length and the time of each that has ended, as float64


class Parameters:
    """What a trainer may change between an env's episodes. This base has none. Bad values raise ValueError."""

    def values(self) -> Fields:
        return {}

    def check(self, values: Fields) -> None:
        for name in values:
            raise ValueError(f"it has no parameter called {name!r}")

    def apply(self, values: Fields) -> None:
        """Takes values that were checked."""


class Simulator(Protocol):
    """Saves the state that an env keeps outside Python's objects. A Journal is one."""

    parts: tuple[str, ...]

    def save(self, checks: bool) -> dict[str, Any]: ...

    def load(self, saved: dict[str, Any]) -> None: ...


class Family:
    """A family whose envs have a native layer, and keep their state in plain attributes and a journal."""

    classes: ClassVar[Mapping[str, str]] = {}  # the native layer of each class, by the class's full name
    methods: ClassVar[tuple[str, ...]] = ("step",)  # those that the layer takes over
    modules: ClassVar[tuple[str, ...]] = ()  # prefixes of the modules whose envs keep all state in their own objects
    libraries: ClassVar[tuple[str, ...]] = ()  # the packages that those use, which a fork may share
    variables: ClassVar[tuple[str, ...]] = ()  # prefixes of the environment variables that those packages read
    wrappers: ClassVar[Mapping[str, KnownWrapper]] = {}  # by their classes' full names
    journals: ClassVar[Mapping[str, type[Journal]]] = {}  # the same, and they serve subclasses too
    kinds: ClassVar[Mapping[str, Kind]] = {}  # how to save the library's objects in a user's env
    columns: ClassVar[Mapping[str, int]] = {}  # of the parameters that users expect as tables
    frees_the_gil: ClassVar[bool] = False  # whether its layer does so for most of a step
    inert: ClassVar[frozenset[str]] = frozenset()  # further attributes that are no settings

    # ---- Recognising and stepping. The methods raise StaysInPython. ----

    def knows(self, core: Any) -> bool:
        """Whether it is of one of the family's own classes, and not of a subclass."""
        return full_name(type(core)) in self.classes

    def plan_for(self, core: Any) -> Plan:
        plan = Plan(self.classes[full_name(type(core))], [])
        for method in self.methods:
            follow(core, plan.watches, method)
        if watched(core, "render_mode", plan) == "human":
            raise StaysInPython('render_mode="human" draws during each step', False)
        self.prepare(core, plan)
        return plan

    def prepare(self, core: Any, plan: Plan) -> None:
        """Adds the layer's settings to the plan."""

    def specimens(self, core: Any) -> Iterable[Specimen]:
        """The envs on which to check the layer of `core`."""
        raise NotImplementedError

    def catch_up(self, core: Any) -> None:
        """Computes what the steps of a sealed worker, or of a built-in env, have left out."""

    # ---- State. ----

    def name_of(self, core: Any) -> str:
        """The "id" of a snapshot."""
        return type(core).__name__

    def state_names(self, core: Any) -> tuple[str, ...]:
        """The attributes that change as it runs, besides its stream, its windows and its journal's parts."""
        return ()

    def overwritten_by_resets(self, core: Any) -> tuple[str, ...]:
        """The settings that a reset changes, so that a change to them is not the user's."""
        return ()

    def settings_of(self, core: Any) -> Fields:
        """The plain attributes of the env and its class, except those that change as it runs."""
        members = {name: value for name, value in vars(type(core)).items() if not name.startswith("_")} | vars(core)
        ignored = self.non_settings(core)
        return {name: value for name, value in members.items() if name not in ignored and is_plain(value)}

    def non_settings(self, core: Any) -> frozenset[str]:
        return STREAM.union(WINDOWS, _INERT, self.inert, self.state_names(core))

    def saver_of(self, core: Any) -> "CoreSaver":
        """Call it right after the env is made."""
        return CoreSaver(self, core)

    def parameters_of(self, core: Any) -> Parameters:
        return Parameters()

    # ---- Lending: see envring._envs.stack.lending. ----

    def recipe_for(self, core: Any) -> Recipe:
        """The built-in env that can stand for `core`, once that has been checked. Raises StaysInPython."""
        raise StaysInPython(f"{type(core).__name__} steps on its Python objects", False)

    def recipe_for_copies(self, core: Any, recipe: Recipe) -> Recipe | None:
        """As recipe_for(), for any number of envs that have no objects yet. None if each would be made differently."""
        return recipe

    def copy_parts(self, core: Any) -> dict[int, Any]:
        """Copies of the objects that copy.deepcopy() would get wrong, by the ids of the originals."""
        return {}

    def state_to_lend(self, core: Any) -> Fields | None:
        """The built-in env's state, or None if it steps the env's own. Raises StaysInPython."""
        raise NotImplementedError

    def take_back(self, core: Any, returned: Returned, was_made_since: bool) -> None:
        raise NotImplementedError

    # ---- Every family is asked these about any env, since a user's own may use the family's library. ----

    def patches(self, in_a_worker: bool) -> list[Lease]:
        """What the library needs in a process that makes envs."""
        return []

    def part_of(self, core: Any) -> Part | None:
        """With a part, the family's plan_for() and specimens() serve this env too."""
        return None

    def may_share_a_process(self, stack: list[Any]) -> bool:
        """`stack` has the layers, from the outermost."""
        return True

    def inner_objects(self, core: Any) -> list[Any]:
        """The objects and classes under `core` that run in its steps. They must be safe to share a process too."""
        return []

    def files_of(self, core: Any) -> list[str]:
        """The files that it was made from, besides code."""
        return []

    def parameters_in(self, core: Any) -> Parameters | None:
        """The parameters of an env of no family, if it holds the family's simulator."""
        return None

    def simulator_of(self, core: Any) -> Simulator | None:
        bases = (base for base in type(core).__mro__ if full_name(base) in self.journals)
        return next((self.journals[full_name(base)].of(core, base) for base in bases), None)

    def is_scenery(self, layer: Any, name: str) -> bool:
        """Whether an env of the family, or of a subclass, keeps this attribute only for drawing."""
        return name in WINDOWS or name.endswith(("_img", "_imgs", "_images"))

    def is_a_window(self, value: Any) -> bool:
        return False

    def draw_following(self, core: Any) -> Callable[[], Any] | None:
        """What draws it with a camera that follows its robot, if it has one."""
        return None

    def draw_later(self, core: Any, keeps: bool) -> DrawLater | None:
        """What stands for its render(), if that is known to change nothing. `keeps` is as in deferring.step_for()."""
        return None

    def step_later(self, core: Any, keeps: bool) -> StepLater | None:
        """What steps it without drawing the frames that are in its own observations."""
        return None

    def hand_over(self, core: Any) -> Any:
        """What its next episode depends on besides `np_random`, for a new worker's take_over(). None for nothing."""
        return None

    def take_over(self, core: Any, handed: Any) -> None:
        raise NotImplementedError


def as_kwargs(attributes: Fields) -> Fields:
    return {name.lstrip("_"): value for name, value in attributes.items()}


class CoreSaver:
    """Saves and loads the keys of a snapshot that belong to one env's core: "state", "parameters" and "kwargs"."""

    def __init__(self, family: Family, core: Any) -> None:
        self._family, self._core = family, core

    def _settings(self) -> Fields:
        """What tells this env from another of its class."""
        settings = self._family.settings_of(self._core)
        return as_kwargs({name: value for name, value in settings.items() if not isinstance(value, list)})

    def save(self) -> SavedEnv:
        """Raises StaysInPython or NotPlain if only a pickle can hold the state."""
        own, names = vars(self._core), self._family.state_names(self._core)
        kwargs: Fields = {name: str(value) for name, value in self._settings().items()}
        state = {name: plain.encode(own.get(name, ...)) for name in names}
        return {"state": state, "parameters": {}, "kwargs": kwargs | {"envring.complete": True}}

    def load(self, saved: SavedEnv) -> None:
        """If this raises ValueError, a part may have been loaded."""
        Parameters().check(saved["parameters"])
        for name in self._family.state_names(self._core):
            set_or_drop(self._core, name, plain.decode(saved["state"][name]))

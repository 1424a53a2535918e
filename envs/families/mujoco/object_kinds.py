"""How MuJoCo's model and data are saved in a user's env."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from envring._envs.families.mujoco import physics
from envring._envs.saving.kind import Contents, Kind, is_a

_VIEWS = re.compile(r"_(MjData|MjModel)(\w+)Views")  # the class of what data.body("torso") gives


class _Struct(Kind):
    name: str

    def covers(self, obj: Any) -> bool:
        return is_a(obj, "mujoco", self.name)

    def arrays(self, obj: Any) -> Iterable[tuple[str, np.ndarray]]:
        fields = ((name, getattr(obj, name)) for name in physics.fields_of(obj))
        return [(name, value) for name, value in fields if type(value) is np.ndarray and value.size]

    def call_for(self, obj: Any, part: Any) -> tuple[str, int] | None:
        found = _VIEWS.fullmatch(type(part).__name__)
        with contextlib.suppress(AttributeError, IndexError):
            if found and found[1] == self.name and getattr(obj, found[2].lower())(part.id) is part:
                return found[2].lower(), part.id
        return None


class Model(_Struct):
    name = "MjModel"
    order = 0

    def origin(self, obj: Any) -> Any:
        return physics.Original.of(obj)

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"identity": origin.identity, "changes": origin.changes_in(obj)}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        if contents["identity"].keys() != origin.identity.keys():
            raise ValueError(f"the saved env has a {next(iter(contents['identity']))}, and only that version opens it")
        if "as made" in contents and contents["identity"] != origin.identity:
            return origin.set_changes(obj, origin.changes_to(contents["as made"]) | contents["changes"])
        origin.check(contents["identity"])
        origin.set_changes(obj, contents["changes"])

    def as_made(self, origin: Any) -> Contents:
        return {"as made": origin.packed}


class Data(_Struct):
    name = "MjData"
    is_episode_state = True

    def children(self, obj: Any) -> Iterable[tuple[str, Any]]:
        return [(".model", obj.model)]

    def save(self, obj: Any, origin: Any) -> Contents:
        return {"model": obj.model, "": physics.save_data(obj)}

    def load(self, obj: Any, contents: Contents, origin: Any) -> None:
        physics.load_data(obj, contents[""])

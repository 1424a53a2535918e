"""Recognises Gymnasium's toy-text envs, and gives the built-in env Table-v0 their tables."""

import functools
import hashlib
import itertools
import sys
from collections.abc import Iterable
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from envring._envs.families import built_in
from envring._envs.families.family import CoreSaver, Family, Parameters, Recipe, Returned
from envring._envs.saving.format import Fields, SavedEnv, field
from envring._envs.stack import copies, parity_check
from envring._envs.stack.recognition import Plan, Specimen, StaysInPython, watched
from envring._stack import SingleEnv

_TABLE = "Table-v0"
_PACKAGE = "gymnasium.envs.toy_text"


def _is_blackjack(core: Any) -> bool:
    return type(core).__name__ == "BlackjackEnv"


def _is_taxi(core: Any) -> bool:
    return type(core).__name__ == "TaxiEnv"


def _masks(core: Any) -> np.ndarray:
    return np.array([core.action_mask(state) for state in range(500)], np.int8).reshape(500, 6)


def _prepare_table(core: Any, plan: Plan) -> None:
    plan.settings["first_chance"] = 1.0 if _is_taxi(core) else 1
    if _is_taxi(core):
        plan.settings.update(masks=_masks(core), desc=core.desc.tobytes(), locs=list(map(tuple, core.locs)))


def _prepare_blackjack(core: Any, plan: Plan) -> None:
    if watched(core, "action_space", plan) != gym.spaces.Discrete(2):
        raise StaysInPython("Blackjack's action space has been replaced")
    module = vars(sys.modules[type(core).__module__])
    plan.watches.append((module, "deck"))
    plan.settings.update(deck=module["deck"], suits=tuple(map(np.str_, "CDHS")), faces=tuple(map(np.str_, "JQK")))


def _row_of(way: Any) -> tuple[float, ...]:
    chance, state, reward, terminates = way
    is_integer = type(reward) is int and abs(reward) < 2**53
    is_usual = type(chance) is float and type(terminates) is bool and isinstance(state, int | np.integer)
    if not (is_usual and (is_integer or type(reward) is float)):
        raise StaysInPython(f"its table `P` has an entry of unusual types: {way!r:.80}", False)
    return chance, state, reward, terminates, is_integer


def _table_of(core: Any) -> dict[str, Any]:
    """The kwargs of envs/families/toy_text/table.cc. Raises StaysInPython."""
    try:
        pairs = itertools.product(range(core.observation_space.n), range(core.action_space.n))
        ways = [core.P[state][action] for state, action in pairs]
        table = {
            "table.starts": np.asarray(core.initial_state_distrib).astype(np.float64, casting="no"),
            "table.ends": np.cumsum([len(some) for some in ways], dtype=np.int64),
            "table.ways": np.array([_row_of(way) for some in ways for way in some], np.float64),
            **({"table.masks": _masks(core)} if _is_taxi(core) else {}),
        }
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise StaysInPython(f"its table `P` has an unusual form: {error!r}", False) from None
    digest = hashlib.sha256(b"".join(array.tobytes() for array in table.values())).hexdigest()
    return {"table": f"{type(core).__name__} {digest[:32]}", **table}


def _save(core: Any) -> Fields:
    """The "state" of proto/snapshot.h. Raises StaysInPython."""
    state, action = vars(core).get("s", 0), vars(core).get("lastaction")
    numbers = (state, -1 if action is None else action)
    if not all(isinstance(number, int | np.integer) for number in numbers) or state not in core.observation_space:
        raise StaysInPython("its `s` or its `lastaction` is not a usual integer")
    return {"s": np.int64(numbers[0]), "lastaction": np.int64(numbers[1]), "episodes": np.uint64(0)}


def _load(core: Any, saved: Fields) -> None:
    """Sets the env's state and last action, with the types that a reset or a step leaves."""
    state, action = (int(field(saved, name, 1, np.int64)[0]) for name in ("s", "lastaction"))
    if state not in core.observation_space or not -1 <= action < core.action_space.n:
        raise ValueError("the saved 's' or 'lastaction' does not fit this env")
    core.s = np.int64(state) if action < 0 else type(core.P[0][0][0][1])(state)
    core.lastaction = None if action < 0 else np.int64(action)


class _TableSaver(CoreSaver):
    def save(self) -> SavedEnv:
        core = self._core
        table = _table_of(core)["table"]
        fickle = vars(core).get("fickle_passenger") and vars(core).get("fickle_probability", True)
        kwargs = {"table": f"{table}, fickle: {fickle}" if fickle else table, "envring.complete": True}
        return {"state": _save(core), "parameters": {}, "kwargs": kwargs}

    def load(self, saved: SavedEnv) -> None:
        Parameters().check(saved["parameters"])
        _load(self._core, saved["state"])


class ToyText(Family):
    classes: ClassVar = {
        f"{_PACKAGE}.blackjack.BlackjackEnv": "Blackjack",
        f"{_PACKAGE}.cliffwalking.CliffWalkingEnv": "Table",
        f"{_PACKAGE}.frozen_lake.FrozenLakeEnv": "Table",
        f"{_PACKAGE}.taxi.TaxiEnv": "Taxi",
    }
    methods = ("step", "reset")
    modules = (f"{_PACKAGE}.",)

    def prepare(self, core: Any, plan: Plan) -> None:
        (_prepare_blackjack if _is_blackjack(core) else _prepare_table)(core, plan)

    def specimens(self, core: Any) -> Iterable[Specimen]:
        if _is_blackjack(core):
            each = ({"natural": True}, {"sab": True})
            return [Specimen(functools.partial(core.__class__, **rules), steps=150) for rules in each]
        # With short episodes, since Taxi's are too long to end by themselves.
        return [Specimen(type(core), steps=60, episode_steps=20)]

    def name_of(self, core: Any) -> str:
        return type(core).__name__ if _is_blackjack(core) else _TABLE

    def state_names(self, core: Any) -> tuple[str, ...]:
        if _is_blackjack(core):
            return "dealer", "player", "dealer_top_card_suit", "dealer_top_card_value_str"
        return "s", "lastaction"

    def saver_of(self, core: Any) -> CoreSaver:
        return (CoreSaver if _is_blackjack(core) else _TableSaver)(self, core)

    def is_scenery(self, layer: Any, name: str) -> bool:
        return name == "taxi_orientation" or super().is_scenery(layer, name)

    def recipe_for(self, core: Any) -> Recipe:
        if _is_blackjack(core) or vars(core).get("fickle_passenger"):
            return super().recipe_for(core)
        recipe = Recipe(built_in.path_of(_TABLE), _table_of(core))
        copy = functools.partial(copies.scratch, core)
        parity_check.check_built_in(
            type(core), recipe.kwargs["table"], copy, lambda _: SingleEnv(recipe.id, recipe.kwargs), True
        )
        return recipe

    def recipe_for_copies(self, core: Any, recipe: Recipe) -> Recipe | None:
        draws_its_map = core.spec is not None and core.spec.kwargs.get("map_name", "") is None
        return None if draws_its_map else recipe

    def state_to_lend(self, core: Any) -> Fields:
        if "s" not in vars(core):
            raise StaysInPython("it needs a reset", False)
        return _save(core)

    def take_back(self, core: Any, returned: Returned, was_made_since: bool) -> None:
        _load(core, returned["saved"]["state"])
        if returned["was_reset"] and _is_taxi(core):
            core.taxi_orientation = 0

"""Recognises Gymnasium's toy-text envs for envs/toy_text/, and gives a native worker their tables."""

import functools
import hashlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from envring._envs.recognition import Direct, Plan, Specimen, StaysInPython, watched

_PACKAGE = "gymnasium.envs.toy_text"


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


def _tables(core: Any) -> Iterator[Specimen]:
    """The env for the check, with short episodes, since Taxi's are too long to end by themselves."""
    yield Specimen(type(core), steps=60, episode_steps=20)


def _blackjacks(core: Any) -> Iterator[Specimen]:
    for rules in ({"natural": True}, {"sab": True}):
        yield Specimen(functools.partial(core.__class__, **rules), steps=150)


_STATE = ("s", "lastaction")
ENVS = {
    f"{_PACKAGE}.blackjack.BlackjackEnv": Direct(
        "Blackjack",
        _prepare_blackjack,
        _blackjacks,
        resets=True,
        state=("dealer", "player", "dealer_top_card_suit", "dealer_top_card_value_str"),
    ),
    f"{_PACKAGE}.cliffwalking.CliffWalkingEnv": Direct("Table", _prepare_table, _tables, resets=True, state=_STATE),
    f"{_PACKAGE}.frozen_lake.FrozenLakeEnv": Direct("Table", _prepare_table, _tables, resets=True, state=_STATE),
    f"{_PACKAGE}.taxi.TaxiEnv": Direct("Taxi", _prepare_table, _tables, resets=True, state=_STATE),
}


def _row_of(way: Any) -> tuple[float, ...]:
    chance, state, reward, terminates = way
    is_integer = type(reward) is int and abs(reward) < 2**53
    is_usual = type(chance) is float and type(terminates) is bool and isinstance(state, int | np.integer)
    if not (is_usual and (is_integer or type(reward) is float)):
        raise StaysInPython(f"its table `P` has an entry of unusual types: {way!r:.80}", False)
    return chance, state, reward, terminates, is_integer


def table_of(core: Any) -> dict[str, Any]:
    """The kwargs of envs/toy_text/table.cc. Raises StaysInPython."""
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


def is_random(core: Any) -> bool:
    """Whether the env's constructor drew a random map."""
    return core.spec is not None and core.spec.kwargs.get("map_name", "") is None


def save(core: Any) -> dict[str, Any]:
    """The "state" of proto/snapshot.h. Raises StaysInPython."""
    state, action = vars(core).get("s", 0), vars(core).get("lastaction")
    numbers = (state, -1 if action is None else action)
    if not all(isinstance(number, int | np.integer) for number in numbers) or state not in core.observation_space:
        raise StaysInPython("its `s` or its `lastaction` is not a usual integer")
    return {"s": np.int64(numbers[0]), "lastaction": np.int64(numbers[1]), "episodes": np.uint64(0)}


def load(core: Any, state: int, action: int) -> None:
    """Sets the env's state and last action, with the types that a reset or a step leaves."""
    if state not in core.observation_space or not -1 <= action < core.action_space.n:
        raise ValueError("the saved 's' or 'lastaction' does not fit this env")
    core.s = np.int64(state) if action < 0 else type(core.P[0][0][0][1])(state)
    core.lastaction = None if action < 0 else np.int64(action)

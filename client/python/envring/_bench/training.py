"""Races vector envs inside a trainer, and shows the time in envs beside the whole."""

from collections.abc import Sequence
from typing import Any

from envring._bench.lineup import OURS
from envring._bench.report import markdown
from envring._bench.rounds import Contender, Result, Spread, compare

FREE = "A free env"
AHEAD = "envring, running ahead"


def race(env: str, num_envs: int, trainer: str, rounds: int, backend: str | None = None, peers: bool = True) -> Result:
    """Compares vector envs inside `trainer`. Without `peers`, as for a plug-in, only envring and the ceiling run."""
    ours = {"cls": "envring", "backend": backend}
    field: dict[str, dict[str, Any]] = {OURS: {**ours, "tight": True}}
    field.update({AHEAD: {**ours, "ahead": True}} if trainer == "ppo" else {})
    field.update({cls: {"cls": cls} for cls in ("DummyVecEnv", "SubprocVecEnv") if peers})
    field[FREE] = {**ours, "free": True}
    contenders = [Contender(label, "trainers:sb3", {**own, "trainer": trainer}) for label, own in field.items()]
    return compare(env, num_envs, contenders, rounds, 0)


def figures(result: Result, label: str, key: str) -> list[Any]:
    return [details[key] for details in result.details[label]]


def differing(result: Result) -> Sequence[str]:
    """The contenders on which the trainer took other actions than on envring."""
    ours = figures(result, OURS, "actions")
    return [label for label in result.rates if label != FREE and figures(result, label, "actions") != ours]


def only_dummy_differs(result: Result) -> bool:
    """Whether only DummyVecEnv gave other actions.

    SB3's own two classes then differ, and envring follows SubprocVecEnv.
    """
    return "SubprocVecEnv" in result.rates and differing(result) == ["DummyVecEnv"]


def table(result: Result, title: str) -> str:
    rows = [[f"{title}, {result.num_envs} x {result.env}", "µs in envs.step()", "steps/s in all", f"{OURS} is x"]]
    for label in result.rates:
        in_envs = "" if label == FREE else str(Spread.of(figures(result, label, "env_us")))
        rows.append([label, in_envs, str(result.rate(label)), "" if label == OURS else str(result.ratio(OURS, label))])
    lines = [markdown(rows), ""]
    if "tight_us" in result.details[OURS][0]:
        lines.append(
            f"In a tight loop, the same steps take {Spread.of(figures(result, OURS, 'tight_us'))} µs on envring."
        )
    if AHEAD in result.rates:
        lines.append(
            f"With PPO from envring.sb3, which runs ahead, the run is {result.ratio(AHEAD, OURS)} times as fast."
        )
    serial = next((label for label in result.rates if label not in (OURS, AHEAD, FREE)), None)
    if serial is not None and FREE in result.rates:
        lines.append(f"The ceiling: a free env would be {result.ratio(FREE, serial)} times as fast as {serial}.")
    if only_dummy_differs(result):
        lines.append("The trainer took the same actions on envring and SubprocVecEnv. DummyVecEnv gives other dtypes.")
    elif others := differing(result):
        lines.append(f"The trainer took other actions on {' and '.join(others)}. Does the env follow its seed?")
    elif serial is not None:
        lines.append("The trainer took the same actions on all of them.")
    return "\n".join(lines + [f"Not run: {label}: {why}" for label, why in result.missing.items()])

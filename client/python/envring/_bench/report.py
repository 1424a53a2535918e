"""Shows the result of a comparison: as a Markdown table, as data for JSON, and as a chart."""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Sequence
from typing import Any

from envring import _core
from envring._bench.lineup import LIMIT, OURS, OURS_SB3
from envring._bench.rounds import Result

_CHOICES = ("workers", "copy", "num_threads", "num_workers", "batch_size")


def _shown(label: str) -> str:
    """The JSON file keeps the labels as they are, since programs read it by them."""
    return label.replace(OURS_SB3, "envring.sb3")


def _remarks(result: Result, label: str) -> str:
    settings = result.settings[label]
    chosen = [f"{key}={settings[key]}" for key in _CHOICES if key in settings]
    chosen += ["serial"] if settings.get("backend") == "Serial" else []
    return "; ".join(filter(None, [", ".join(chosen), result.notes[label]]))


def markdown(rows: list[list[str]]) -> str:
    """The first row is the headings. The last column is as wide as its heading, since it may hold long notes."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    widths[-1] = len(rows[0][-1])
    ruled = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in ruled)


def table(result: Result, ours: Sequence[str] = (OURS,)) -> str:
    """The result as a table. Each label in `ours` gets a column of its speed as a multiple of the row's."""
    ours = [label for label in ours if label in result.rates]
    rows = [[f"{result.num_envs} x {result.env}", "steps/s", *(f"{_shown(label)} is x" for label in ours), "Notes"]]
    for label in sorted(result.rates, key=lambda label: -result.rate(label).median):
        ratios = ("" if mine == label else str(result.ratio(mine, label)) for mine in ours)
        rows.append([_shown(label), str(result.rate(label)), *ratios, _remarks(result, label)])
    return "\n".join([markdown(rows), *(f"\nNot run: {_shown(label)}: {why}" for label, why in result.missing.items())])


def machine() -> dict[str, Any]:
    with open("/proc/cpuinfo") as lines:
        models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    facts = {"cpu": models[0] if models else platform.machine(), "cores": _core.usable_cores()}
    facts["python"] = platform.python_version()
    for package in ("envring", "gymnasium", "mujoco", "stable-baselines3"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[package] = importlib.metadata.version(package)
    return facts


def as_data(result: Result) -> dict[str, Any]:
    contenders = {
        label: {
            "steps_per_second": dataclasses.asdict(result.rate(label)),
            "envring_ratio": dataclasses.asdict(result.ratio(OURS, label)),
            "rounds": rates,
            "settings": result.settings[label],
            "note": result.notes[label],
            **({"turns": result.details[label]} if label in result.details else {}),
        }
        for label, rates in result.rates.items()
    }
    return {"env": result.env, "num_envs": result.num_envs, "contenders": contenders, "not_run": result.missing}


def draw(result: Result, path: str) -> None:
    """A bar for each contender. The whiskers are the quartiles."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure((5.5, 1.2 + 0.32 * len(result.rates)), layout="constrained")
    axes = figure.subplots()
    labels = sorted(result.rates, key=lambda label: result.rate(label).median)
    rates = [result.rate(label) for label in labels]
    whiskers = [[r.median - r.low for r in rates], [r.high - r.median for r in rates]]
    colours = ["#1f6feb" if label.startswith(OURS) else "#d0d7de" if label == LIMIT else "#8c959f" for label in labels]
    bars = axes.barh(
        [*map(_shown, labels)], [r.median for r in rates], xerr=whiskers, color=colours, error_kw={"lw": 0.8}
    )
    axes.bar_label(bars, [f"{r.median:,.0f}" for r in rates], padding=3, fontsize=8)
    axes.set(title=f"{result.num_envs} x {result.env} ({result.notes[OURS]})", xlabel="env steps/s")
    if rates[-1].median > 30 * rates[0].median:
        axes.set(xscale="log", xlim=(rates[0].low / 3, 12 * rates[-1].high), xlabel="env steps/s, on a log scale")
    else:
        axes.set_xlim(0, 1.3 * max(r.high for r in rates))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)

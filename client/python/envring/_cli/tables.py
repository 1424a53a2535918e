"""envring ps and envring top."""

import argparse
import json
import time
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from envring._cli import prometheus
from envring._cli.servers import measure_pools, printable


def _size(count: float) -> str:
    power = next((power for power in (3, 2, 1) if abs(count) >= 1024**power), 0)
    return f"{count / 1024**power:.{min(power, 1)}f} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = next(((s, u) for s, u in ((1, "s"), (1e-3, "ms")) if seconds >= s), (1e-6, "us"))
    return f"{seconds / scale:.3g} {unit}"


def _table(headings: str, rows: list[list[Any]]) -> Table:
    # On a narrow terminal nothing is cut off, and the env's name stays on one line.
    columns = (Column(heading, overflow="fold", no_wrap=heading == "ENV") for heading in headings.split("|"))
    table = Table(*columns, box=None, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _summary(pool: dict[str, Any]) -> list[Any]:
    workers, means = pool["workers"], (pool.get("episode_return"), pool.get("episode_length"))
    return [
        pool["id"], pool["env"], pool["num_envs"], pool["backend"], pool["trainer_pid"] or pool["state"],
        f"{pool.get('steps_per_second', 0):,.0f}", *("-" if mean is None else f"{mean:.5g}" for mean in means),
        _size(pool["memory_bytes"]), sum(worker["restarts"] for worker in workers),
    ]  # fmt: skip


def _timing(pool: dict[str, Any]) -> list[Any]:
    total = pool["env_seconds"] + pool["learner_seconds"]
    times = (pool[f"{part}_seconds"] for part in ("env", "env_work", "core_wait", "barrier", "learner"))
    shares = [f"{seconds / total:.0%}" if total else "-" for seconds in times]
    slowest = "-" if pool["slowest_env"] is None else f"{pool['slowest_env']} ({_time(pool['slowest_env_seconds'])})"
    return [pool["id"], *shares, *map(_time, pool["latency_seconds"].values()), slowest]


def _worker(pool: dict[str, Any], worker: dict[str, Any]) -> list[Any]:
    envs = worker["envs"]
    return [
        pool["id"], worker["pid"] if worker["alive"] else "dead", f"{envs[0]}-{envs[-1]}" if envs[1:] else envs[0],
        _size(worker["memory_bytes"]), _size(60 * worker["growth_bytes_per_second"]) + "/min",
        worker["open_fds"], worker["restarts"],
    ]  # fmt: skip


def _report(pools: list[dict[str, Any]]) -> Group:
    if not pools:
        return Group("No pools are running.")
    ready = [pool for pool in pools if pool["workers"]]
    reasons = [[pool["id"], pool["reason"]] for pool in pools if pool["reason"]]
    return Group(
        _table(
            "POOL|ENV|ENVS|BACKEND|TRAINER|STEPS/S|RETURN|LENGTH|MEMORY|RESTARTS", [_summary(pool) for pool in pools]
        ),
        *(("", _table("POOL|IN PYTHON BECAUSE", reasons)) if reasons else ()),
        "",
        _table("POOL|IN ENVS|WORK|NO CORE|BARRIER|IN LEARNER|STEP P50|P90|P99|MAX|SLOWEST ENV", [*map(_timing, ready)]),
        "",
        _table(
            "POOL|WORKER|ENVS|MEMORY|GROWTH|FDS|RESTARTS",
            [_worker(pool, worker) for pool in ready for worker in pool["workers"]],
        ),
    )


def ps(arguments: argparse.Namespace) -> None:
    while True:
        pools = measure_pools(arguments.pool)
        if arguments.prometheus:
            prometheus.write(arguments.prometheus, pools)
        elif arguments.json:
            print(json.dumps(pools, indent=None if arguments.every else 2), flush=True)
        else:
            # In a pipe the width is large, so that no column is cut short.
            Console(width=None if Console().is_terminal else 1000).print(_report(pools), highlight=False)
        if not arguments.every:
            return
        time.sleep(arguments.every)


def top(arguments: argparse.Namespace) -> None:
    if not Console().is_terminal:
        return ps(argparse.Namespace(prometheus=None, json=False, pool=arguments.pool, every=arguments.every))
    with Live(auto_refresh=False, screen=True) as screen:
        while True:
            heading = Text(f"envring top, {time.strftime('%X')}. Rates are of the last 10 s. Ctrl-C quits.\n", "bold")
            screen.update(Group(heading, _report(measure_pools(arguments.pool))), refresh=True)
            time.sleep(arguments.every)

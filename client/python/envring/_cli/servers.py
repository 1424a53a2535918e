"""Finds this user's servers and their pools, and stops them."""

import argparse
import contextlib
import pathlib
import re
import time
from typing import Any

from envring import _client
from envring._shared.errors import Error, ServerGone


def printable(value: object) -> str:
    """Escapes unprintable characters.

    Any client may choose a pool's name and its env's id, which must not reach a terminal as escape codes.
    """
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(value))


def find_pools() -> list[dict[str, Any]]:
    """The statistics of each pool of the daemon and of the private servers, and where it is."""
    pools = []
    for address in (_client.daemon_address(), *_client.private_addresses()):
        private = address.startswith("@")
        try:
            server = _client.server_stats(address)
        except Error as error:
            if private or isinstance(error, ServerGone):  # the private server has just ended, or there is no daemon
                continue
            raise
        for pool in server["pools"]:
            # A private server has one pool, so its pid can stand for it.
            handle = pool["name"] or str(server["pid"])
            pools.append({"id": handle, **pool, "server_pid": server["pid"], "socket": address})
    return pools


def _stat(pid: int, name: str) -> str:
    with contextlib.suppress(OSError):
        return pathlib.Path(f"/proc/{pid}/{name}").read_text()
    return ""


def _share_of(pid: int, with_children: bool = True) -> int:
    """Its memory, with each shared page divided among the processes that share it."""
    own = re.search(r"^Pss: +(\d+)", _stat(pid, "smaps_rollup"), re.MULTILINE)
    children = _stat(pid, f"task/{pid}/children").split() if with_children else ()
    return (int(own[1]) << 10 if own else 0) + sum(_share_of(int(child)) for child in children)


def _add_memory(pool: dict[str, Any]) -> dict[str, Any]:
    """Measured here and not by the server, since it takes milliseconds for each process."""
    is_near = _stat(pool["server_pid"], "comm").startswith("envring")  # and not in another PID namespace
    for worker in pool["workers"]:
        worker["memory_bytes"] = worker["alive"] * ((is_near and _share_of(worker["pid"])) or worker["rss_bytes"])
    parents = (re.search(r"^PPid:\s+(\d+)", _stat(one["pid"], "status"), re.MULTILINE) for one in pool["workers"])
    template = next(filter(None, parents), None) if is_near else None
    shared = _share_of(int(template[1]), False) if template else 0
    return {**pool, "memory_bytes": shared + sum(worker["memory_bytes"] for worker in pool["workers"])}


def measure_pools(wanted: str | None) -> list[dict[str, Any]]:
    return list(map(_add_memory, find_pools() if wanted is None else [find_pool(wanted)]))


def find_pool(wanted: str) -> dict[str, Any]:
    """Finds a pool by its id, or else by its trainer's pid or its env if that is unambiguous."""
    pools = find_pools()
    found = [pool for pool in pools if pool["id"] == wanted]
    found = found or [pool for pool in pools if wanted in (str(pool["trainer_pid"]), pool["env"])]
    if len(found) == 1:
        return found[0]
    ids = ", ".join(printable(pool["id"]) for pool in found or pools) or "none"
    raise Error(f"{wanted!r} could mean any of: {ids}" if found else f"there is no pool {wanted!r}. There are: {ids}")


def stop(arguments: argparse.Namespace) -> None:
    address, name = _client.daemon_address(), ""
    if arguments.pool is not None:
        pool = find_pool(arguments.pool)
        address, name = pool["socket"], pool["name"] or ""
    _client.stop(address, name)
    # A server answers at once, and is gone when its envs are closed.
    with contextlib.suppress(ServerGone):
        while not name:
            _client.server_stats(address)
            time.sleep(0.02)
    print(f"stopped {'the daemon' if arguments.pool is None else printable(arguments.pool)}")

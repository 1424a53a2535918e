"""Finds this user's servers and their pools, and stops them."""

import argparse
import contextlib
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

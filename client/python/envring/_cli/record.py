"""envring record: asks a pool's trainer for a clip, and waits for it."""

import argparse
import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from typing import BinaryIO

from envring import _client
from envring._cli.servers import find_pool
from envring._shared.errors import Error


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if anything was recorded, so that a failure loses nothing."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file")
    partial = f"{path}.{os.getpid()}.partial"
    try:
        file = open(partial, "wb")  # noqa: SIM115
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
    except Exception:
        os.remove(partial)
        raise
    except KeyboardInterrupt:
        if os.path.getsize(partial):
            os.replace(partial, path)
            print(f"wrote {path}: cut short by Ctrl-C")
        else:
            os.remove(partial)
        raise
    os.replace(partial, path)


def _last_answer(reply: socket.socket) -> str:
    reply.settimeout(2)
    try:
        reply.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        print("waiting for the trainer's next step (Ctrl-C gives up)", file=sys.stderr)
    reply.settimeout(None)
    answer = ""
    with reply.makefile() as lines:
        while answer in ("", "started") and (line := lines.readline()):
            answer = line.strip()
    return answer


def record(arguments: argparse.Namespace) -> None:
    if os.path.splitext(arguments.output)[1].lower() not in ("", ".mp4", ".m4v", ".mov"):
        raise ValueError(f"clips are MP4, so {arguments.output} must end in .mp4")
    pool = find_pool(arguments.pool)
    if not 0 <= arguments.env < pool["num_envs"]:
        raise ValueError(f"--env must be from 0 to {pool['num_envs'] - 1}")
    ours, theirs = socket.socketpair()
    with ours, _replacing(arguments.output) as file:
        with theirs:
            _client.tap(
                pool["socket"], pool["name"] or "", arguments.env, arguments.seconds, file.fileno(), theirs.fileno()
            )
        outcome, _, detail = _last_answer(ours).partition(" ")
        if outcome == "failed":
            raise Error(f"recording failed: {detail}")
        frames, _, wanted = detail.partition(" ")
        if outcome == "" or frames == "0":
            raise Error("the trainer ended before its next step, or is a C++ one, which cannot draw")
    if outcome != "done":
        print(f"wrote {arguments.output}: cut short, since the trainer ended")
    else:
        early = "" if frames == wanted else f" of {wanted}, since the trainer closed its pool"
        print(f"wrote {arguments.output}: {frames} frames{early}")

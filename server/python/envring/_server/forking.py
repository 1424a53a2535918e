"""A fork that repeats none of its parent's output."""

import contextlib
import os
import sys
import warnings


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def fork() -> int:
    flush_output()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python warns of a fork while BLAS threads run
        return os.fork()

"""Keeps the workers' BLAS and OpenMP threads from oversubscribing the cores."""

import os
import sys

import threadpoolctl

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def environment(limit: int) -> dict[str, str]:
    """The variables to add. None if the user has set one, since each library falls back on OMP's."""
    if any(name in os.environ for name in _VARIABLES):
        return {}
    return dict.fromkeys(_VARIABLES, str(limit))


def limit_loaded(limit: int) -> None:
    """For a process whose libraries have read those variables already."""
    variables = environment(limit)
    os.environ.update(variables)
    if variables:
        threadpoolctl.threadpool_limits(limit)
    if "torch" in sys.modules:
        # Its OpenMP pool does not survive a fork, and would hang if it were used.
        sys.modules["torch"].set_num_threads(1)

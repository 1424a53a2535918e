"""Keeps the workers' BLAS and OpenMP threads from oversubscribing the cores, and from hanging a fork."""

import contextlib
import glob
import os
import sys

import threadpoolctl

_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")


def environment(limit: int) -> dict[str, str]:
    """The thread-limit variables to add. Empty if the user has set any, since each library falls back on OMP's."""
    if any(name in os.environ for name in _VARIABLES):
        return {}
    return dict.fromkeys(_VARIABLES, str(limit))


def limit_loaded(limit: int) -> None:
    """Limits the threads of libraries that are loaded, and so have read their variables already."""
    variables = environment(limit)
    os.environ.update(variables)
    libraries = threadpoolctl.ThreadpoolController()
    if variables:
        libraries.limit(limits=limit)
    # GNU OpenMP's threads do not survive a fork, and a parallel region would wait for them.
    libraries.select(prefix="libgomp").limit(limits=1)
    if sys.modules.get("torch"):
        sys.modules["torch"].set_num_threads(1)


def end_openmp() -> None:
    """Ends OpenMP's threads before a fork, so that an env which asks for more threads gets new ones.

    This process's threads start again when needed.
    """
    for library in threadpoolctl.ThreadpoolController().select(prefix="libgomp").lib_controllers:
        with contextlib.suppress(AttributeError):  # libgomp lacks this function before GCC 9
            library.dynlib.omp_pause_resource_all(1)


def names(pid: int | str = "self") -> list[str]:
    """The names of a process's threads, except jemalloc's, which handles a fork itself."""
    found = []
    for path in glob.glob(f"/proc/{pid}/task/*/comm"):
        with contextlib.suppress(OSError), open(path) as thread:
            found.append(thread.read().strip())
    return [name for name in found if name != "jemalloc_bg_thd"]

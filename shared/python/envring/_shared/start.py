"""How the class that a face replaces would start its workers."""

import dataclasses
import multiprocessing

from envring._shared.origin import Origin


@dataclasses.dataclass(frozen=True)
class Start:
    method: str | None  # multiprocessing's start method, and None for its default
    name: str | None = None  # each process is named this, and then the number of its env
    daemon: bool = True
    drops_mpi: bool = False
    shapes_workers: bool = False  # whether `workers` or `max_worker_memory` was given
    trainer_builds: int = 0  # how many envs the class also builds in the trainer: see envring._pool.trainer_builds
    converts_old_gym: bool = False
    forks_unasked: bool = False  # whether a fork stands in for another method, since the script has no guard
    origin: Origin = dataclasses.field(default_factory=Origin)  # of a named pool
    same_machine: bool = True  # whether the trainer is on the workers' machine
    imports_main: bool = True

    def resolved(self) -> "Start":
        """This Start with a definite, valid method. multiprocessing's default stays free to be set later."""
        if self.method is not None:
            multiprocessing.get_context(self.method)  # raises for an unknown method
            return self
        default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        return dataclasses.replace(self, method=default)

"""How the class that a face replaces would start its workers."""

import dataclasses
import multiprocessing


@dataclasses.dataclass(frozen=True)
class Start:
    method: str | None  # multiprocessing's start method, and None for its default
    name: str | None = None  # of each process, before the number of its env
    daemon: bool = True
    drops_mpi: bool = False
    restarts: bool = False  # whether on_failure is "restart"
    shapes_workers: bool = False  # whether `workers` or `max_worker_memory` was given
    rehearses: bool = False  # see envring._server.rehearsal
    same_machine: bool = True  # as the trainer that reads what the envs return
    imports_main: bool = True

    def resolved(self) -> "Start":
        """With a method that exists. It leaves multiprocessing's default free to be set later."""
        if self.method is not None:
            multiprocessing.get_context(self.method)  # its error for an unknown one
            return self
        default = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
        return dataclasses.replace(self, method=default)

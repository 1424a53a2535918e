"""What a fresh interpreter takes over from the trainer, so that envs are built as they would be there."""

import functools
import multiprocessing
import os
import pickle
import sys
from multiprocessing import forkserver, spawn, util
from typing import Any

import gymnasium as gym
from envring import _loop
from envring._server import kept_sources, libraries, main_module
from envring._server.child import Child, tracker
from envring._server.parcels import Packer, Parcel, Span
from envring._server.registry import Registry
from envring._shared import pickling
from envring._shared.source import Source


def _open_and_call(parcel: Parcel, file: int) -> gym.Env:
    return parcel.open(file)()


def _preparation(child: Child, imports_main: bool) -> dict[str, Any]:
    default = multiprocessing.get_start_method(allow_none=True)
    data = spawn.get_preparation_data("")
    multiprocessing.set_start_method(default, force=True)  # get_preparation_data() has fixed the default
    del data["dir"]  # a child starts there anyway, even if the path is no longer one that it may follow
    data["start_method"] = child.start.method
    data["sys_path"] = [path for path in data["sys_path"] if path] + [os.getcwd()] * ("" in sys.path)
    return {key: value for key, value in data.items() if imports_main or not key.startswith("init_main")}


class Inheritance:
    """What a fresh interpreter inherits. It is made in the trainer, and pickled into the file of its parcels."""

    def __init__(self, source: Source, child: Child, script: main_module.Script, packer: Packer) -> None:
        self.child, self.script = child, script
        self.uniform, self.action_seed = source.uniform, source.action_seed
        self.preparation = _preparation(child, self.script.imported)
        self.flags = util._args_from_interpreter_flags()  # type: ignore[attr-defined]
        self.sources = kept_sources.collect()
        self.env_fns = packer.pack_all(source)
        self.modules = sorted(packer.modules.keys() - pickling.MAIN_NAMES)
        needed = [name for name in self.modules if packer.modules[name]]
        self.registry = Registry(packer)
        self.classes = {**pickling.main_classes(), **packer.classes}

        main = vars(sys.modules["__main__"])
        used = [main[name] for name in self.script.names if name in main]
        asked = forkserver._forkserver._preload_modules if child.start.method == "forkserver" else ()  # type: ignore[attr-defined]
        self.preload = [name for name in asked if name != "__main__"]
        needed += [*self.registry.packages, *self.script.modules]
        self.shared_modules = [*self.preload, *libraries.needed_by(needed, used)]

        # Shared memory that an env makes then lasts until the trainer ends, as under multiprocessing.
        self.tracker_fd = tracker().getfd() if child.start.same_machine and not child.outlives_trainer else None
        self.fds = [fd for fd in (*packer.fds, self.tracker_fd) if fd is not None]
        self.file = -1

    @staticmethod
    def read(file: int, span: Span) -> "Inheritance":
        inheritance: Inheritance = pickle.loads(_loop.map_private(file, *span))
        inheritance.file = file
        inheritance.pass_on(False)
        return inheritance

    def pass_on(self, to_programs: bool) -> None:
        for fd in (self.file, *self.fds):
            os.set_inheritable(fd, to_programs)

    def prepare(self, env: int) -> Source:
        """Prepares a worker whose first env is `env`. It runs the user's imports, and raises what they raise."""
        tracker()._fd = self.tracker_fd
        kept_sources.serve(self.sources)
        libraries.load(self.preload)
        spawn.prepare({**self.preparation, "name": self.child.stand_for(env)})
        pickling.adopt(self.classes)
        libraries.load(self.modules)
        self.registry.install(lambda parcel: parcel.open(self.file))
        return Source(
            [functools.partial(_open_and_call, parcel, self.file) for parcel in self.env_fns],
            self.uniform,
            self.action_seed,
        )

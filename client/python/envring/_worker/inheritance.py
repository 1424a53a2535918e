"""What a fresh interpreter takes over from the trainer, so that envs are built as they would be there."""

import contextlib
import functools
import importlib
import multiprocessing.spawn
import os
import sys
from typing import Any

import gymnasium as gym

from envring import _pickling
from envring._source import Source
from envring._worker import main_module
from envring._worker.host import Host


def _load_and_call(pickled: bytes) -> gym.Env:
    return _pickling.loads(pickled)()


class Inheritance:
    """Made in the trainer, and pickled."""

    def __init__(self, source: Source, each_fresh: bool) -> None:
        self.each_fresh = each_fresh
        self.uniform = source.uniform
        self.preparation, self.statements = main_module.plan()
        self.preparation.update(sys_path=list(sys.path), sys_argv=sys.argv, dir=os.getcwd())
        torch = sys.modules.get("torch")
        self.torch_seed = torch.initial_seed() if torch is not None else None

        # One pickle for each function, so that packed envs share none of their closures' objects.
        self.modules: set[str] = set()
        distinct = {id(env_fn): env_fn for env_fn in source}
        pickles = {key: _pickling.dumps(env_fn, self.modules) for key, env_fn in distinct.items()}
        self.env_fns = [pickles[id(env_fn)] for env_fn in source]

        self.registry: dict[str, tuple[str, bytes]] = {}
        for env_id, spec in gym.registry.items():
            # The package that registered an id would warn of it if it were imported later.
            package = spec.entry_point.partition(":")[0].partition(".")[0] if isinstance(spec.entry_point, str) else ""
            with contextlib.suppress(Exception):
                self.registry[env_id] = (package if package in sys.modules else "", _pickling.dumps(spec))

    def prepare(self) -> Host:
        """In the fresh interpreter. An error is kept for the workers to report."""
        try:
            multiprocessing.spawn.prepare(self.preparation)
        except BaseException as error:
            return Host(error)
        script: dict[str, Any] = {"__name__": "__mp_main__"}
        for statement in self.statements:
            with contextlib.suppress(Exception):
                exec(statement, script)
        packages = {package for env_id, (package, _) in self.registry.items() if env_id not in gym.registry}
        for module in sorted((self.modules | packages) - {"", *_pickling.MAIN_NAMES}):
            with contextlib.suppress(Exception):
                importlib.import_module(module)
        for env_id, (_, pickled) in self.registry.items():
            with contextlib.suppress(Exception):
                gym.registry[env_id] = _pickling.loads(pickled)
        return Host(Source([functools.partial(_load_and_call, data) for data in self.env_fns], self.uniform))

"""What envring adds to each library's serial class, whose envs stay in the trainer."""

import functools
import os
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np

from envring._envs import monitor_logs
from envring._envs.calls import ToSaver
from envring._envs.families import registry
from envring._envs.host import Host
from envring._envs.monitor_logs import Log
from envring._envs.saving.format import Content, Fields
from envring._envs.stack import explaining, fusing
from envring._envs.stack.layers import label_of, layers
from envring._face import serial_state
from envring._face.attributes import Computed
from envring._face.parameters import Randomising
from envring._face.saving import Saving
from envring._face.serial_state import Last
from envring._face.step_watch import StepWatch
from envring._pool.options import Options, say_once
from envring._shared import errors, memory
from envring._shared.agents import of_one_agent
from envring._shared.foreign.envs import translated

# What belongs to this process, so that a copy or a pickle leaves it out.
_LOCAL = ("_host", "_made_with", "_patches", "_watch")


class Serial(Saving, Randomising):
    envs: list[gym.Env]
    _was_reset = False
    _reason: str | None = None  # why a layer ran in Python when the envs were made
    _fuses = False  # for a subclass that does not call our constructor

    @functools.cached_property
    def _host(self) -> Host:
        return Host(self._fuses, self)

    @functools.cached_property
    def _watch(self) -> StepWatch:
        return StepWatch(len(self.envs))

    def _checking(self, env_fns: Iterable[Any]) -> list[Any]:
        self._patches = registry.patches(in_a_worker=False)
        env_fns = list(env_fns)
        forecast = memory.Forecast(len(env_fns))

        def make(env_fn: Any) -> gym.Env:
            forecast.count_one()
            env = of_one_agent(env_fn())
            return translated(env) if isinstance(self, gym.vector.VectorEnv) else env  # SB3 has its own way

        return [functools.partial(make, env_fn) for env_fn in env_fns]

    def _fuse_envs(self, backend: str | None) -> None:
        wanted = Options(backend).backend
        self._host.fuser.wanted = self._fuses = wanted != "python"
        why = fusing.worst(self._look_at_envs())
        if why and wanted == "native":
            self.close()  # type: ignore[attr-defined]
            raise errors.NotNative.because(str(why))
        if why:
            self._reason = str(why)
            say_once(self._reason, why.surprising)
        self._hold_envs()

    def _hold_envs(self, looks_again: bool = False) -> Host:
        """Gives the host the envs as they are now, since the user may change `envs`."""
        for index, env in enumerate(self.envs):
            saver = self._host.hold(index, env)
            if looks_again:
                saver.look_again()
        return self._host

    def _look_at_envs(self) -> list[fusing.Refusals]:
        self._host.envs = dict(enumerate(self.envs))
        return list(map(self._host.look_at, self._host.envs))

    def _let_go(self) -> None:
        for name in ("_host", "_patches"):
            vars(self).pop(name, None)

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self._prepare_to_start()
        if self._host.pending:
            mask = (kwargs.get("options") or {}).get("reset_mask")
            for index in range(len(self.envs)) if mask is None else np.flatnonzero(mask).tolist():
                self._host.before_reset(index)
        result = super().reset(*args, **kwargs)  # type: ignore[misc]
        self._was_reset = True
        return result

    def _prepare_to_start(self) -> None:
        self._hold_envs(looks_again=not self._was_reset)

    def _has_state(self) -> bool:
        return self._was_reset

    def _save_with(self, space: gym.Space, lasts: Iterable[Last]) -> Content:
        if not self._was_reset:
            raise errors.Error("the envs have no state yet: call reset() before snapshot()")
        return serial_state.save(self._hold_envs(), space, list(lasts))

    def _load_with(self, space: gym.Space, same_step: bool, content: Content) -> list[Last]:
        self._prepare_to_start()
        lasts = serial_state.load(self._host, len(self.envs), space, same_step, content)
        self._was_reset = True
        self._look_at_envs()
        return lasts

    def _ask_savers(self, requests: list[ToSaver]) -> list[Any]:
        host = self._hold_envs()
        return [request.answer_with(host.saver_of(index)) for index, request in enumerate(requests)]

    def _read_logs(self) -> list[list[Log]]:
        return [monitor_logs.read(layers(env)) for env in self.envs]

    def _write_logs(self, logs: list[list[Log]]) -> None:
        for env, own in zip(self.envs, logs, strict=True):
            monitor_logs.write(layers(env), own)

    def _count_envs(self) -> int:
        return len(self.envs)

    def _get_parameters(self, envs: list[int]) -> list[Fields]:
        host = self._hold_envs()
        return [host.parameters(index).values() for index in envs]

    def _set_parameters(self, envs: list[int], values: list[Fields]) -> None:
        for index, own in zip(envs, values, strict=True):
            try:
                self._host.parameters(index).check(own)
            except ValueError as error:
                raise ValueError(f"env {index}: {error}") from None
        for index, own in zip(envs, values, strict=True):
            self._host.schedule(index, {name: np.array(value) for name, value in own.items()})

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in _LOCAL}
        return state | {"_pending": {index: self._host.waiting(index) for index in self._host.pending}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _patches=registry.patches(in_a_worker=False))
        pending = vars(self).pop("_pending", {})
        # If an env refers back to us and was unpickled first, that env has no attributes yet.
        if all(getattr(env, "__dict__", None) for env in state.get("envs", [None])):
            self._look_at_envs()
            for index, values in pending.items():
                self._host.schedule(index, values)

    def _stacks(self) -> list[explaining.Stack]:
        return list(map(explaining.rows_of, self.envs, self._look_at_envs()))

    @Computed
    def backend(self) -> str:
        """The backend: "native" if every env and all its wrappers step in C++, and else "python"."""
        return explaining.backend_of(self._stacks())

    def explain(self) -> str:
        """A text that says whether each env and wrapper runs in C++ or Python, why, and what would make it faster."""
        advice = ["SubprocVecEnv and AsyncVectorEnv step envs on all cores."] if len(self.envs) > 1 else []
        return explaining.explain(self._stacks(), "in the trainer's process", advice)

    def stats(self) -> dict[str, Any]:
        """Statistics of where the time goes, with the keys of a pool's. Those that need workers are None."""
        return {
            "name": None,
            "env": label_of(self.envs[0]),
            "num_envs": len(self.envs),
            "backend": "native" if self._reason is None else "python",
            "reason": self._reason,
            "state": "attached",
            "trainer_pid": os.getpid(),
            **self._watch.stats(),
            "workers": [],
        }

"""What envring adds to each library's serial class, whose envs stay in the trainer."""

import functools
from collections.abc import Iterable
from typing import Any

import gymnasium as gym

from envring._envs import contexts, explaining, fusing, monitor_logs
from envring._envs.calls import layers
from envring._envs.monitor_logs import Log
from envring._face.attributes import Computed
from envring._face.saving import Saving
from envring._face.serial_state import Last, SerialState
from envring._pool.options import Options, say_once
from envring._shared import errors, memory
from envring._shared.agents import of_one_agent


class Serial(Saving):
    envs: list[gym.Env]
    _was_reset = False
    _fuser = fusing.Fuser(wanted=False)  # for a subclass that does not call our constructor

    @staticmethod
    def _checking(env_fns: Iterable[Any]) -> list[Any]:
        contexts.prepare_to_draw()
        env_fns = list(env_fns)
        forecast = memory.Forecast(len(env_fns))

        def make(env_fn: Any) -> gym.Env:
            forecast.count_one()
            return of_one_agent(env_fn())

        return [functools.partial(make, env_fn) for env_fn in env_fns]

    def _fuse_envs(self, backend: str | None) -> None:
        wanted = Options(backend).backend
        self._fuser = fusing.Fuser(wanted != "python")
        why = fusing.worst(self._look_at_envs())
        if why and wanted == "native":
            self.close()  # type: ignore[attr-defined]
            raise errors.NotNative.because(str(why))
        if why:
            say_once(str(why), why.surprising)
        self._snapshots.meet(self)

    @functools.cached_property
    def _snapshots(self) -> SerialState:
        return SerialState()

    def reset(self, *args: Any, **kwargs: Any) -> Any:
        self._prepare_to_start()
        result = super().reset(*args, **kwargs)  # type: ignore[misc]
        self._was_reset = True
        return result

    def _prepare_to_start(self) -> None:
        for saver in self._snapshots.meet(self):
            if not self._was_reset:
                saver.look_again()

    def _has_state(self) -> bool:
        return self._was_reset

    def _save_with(self, space: gym.Space, lasts: Iterable[Last]) -> dict[str, Any]:
        if not self._was_reset:
            raise errors.Error("the envs have no state yet: call reset() before snapshot()")
        return self._snapshots.save(self, space, list(lasts))

    def _load_with(self, space: gym.Space, same_step: bool, content: dict[str, Any]) -> list[Last]:
        self._prepare_to_start()
        lasts = self._snapshots.load(self, space, same_step, content)
        self._was_reset = True
        self._look_at_envs()
        return lasts

    def _read_logs(self) -> list[list[Log]]:
        return [monitor_logs.read(layers(env)) for env in self.envs]

    def _write_logs(self, logs: list[list[Log]]) -> None:
        for env, own in zip(self.envs, logs, strict=True):
            monitor_logs.write(layers(env), own)

    def _look_at_envs(self) -> list[fusing.Refusals]:
        return [self._fuser.fuse(index, env) for index, env in enumerate(self.envs)]

    def _unfuse_envs(self) -> None:
        self._fuser, self._snapshots = fusing.Fuser(self._fuser.wanted), SerialState()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fuser": fusing.Fuser(self._fuser.wanted), "_snapshots": SerialState()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # If an env refers back to us and was unpickled first, that env has no attributes yet.
        if all(getattr(env, "__dict__", None) for env in state.get("envs", [None])):
            self._look_at_envs()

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

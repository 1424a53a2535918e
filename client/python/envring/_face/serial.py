"""What envring adds to each library's serial class, whose envs stay in the trainer."""

from typing import Any

import gymnasium as gym

from envring._envs import explaining, fusing
from envring._face.attributes import Computed
from envring._pool.options import Options, say_once
from envring._shared import errors


class Serial:
    envs: list[gym.Env]
    _fuser = fusing.Fuser(wanted=False)  # for a subclass that does not call our constructor

    def _fuse_envs(self, backend: str | None) -> None:
        wanted = Options(backend).backend
        self._fuser = fusing.Fuser(wanted != "python")
        why = fusing.worst(self._look_at_envs())
        if why and wanted == "native":
            self.close()  # type: ignore[attr-defined]
            raise errors.NotNative.because(str(why))
        if why:
            say_once(str(why), why.surprising)

    def _look_at_envs(self) -> list[fusing.Refusals]:
        return [self._fuser.fuse(index, env) for index, env in enumerate(self.envs)]

    def _unfuse_envs(self) -> None:
        self._fuser = fusing.Fuser(self._fuser.wanted)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fuser": fusing.Fuser(self._fuser.wanted)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # In a cycle that was entered through an env, that one has no attributes yet.
        if all(getattr(env, "__dict__", None) for env in state.get("envs", [None])):
            self._look_at_envs()

    def _stacks(self) -> list[explaining.Stack]:
        return list(map(explaining.rows_of, self.envs, self._look_at_envs()))

    @Computed
    def backend(self) -> str:
        """Is "native" if every layer of every env steps in C++, and else "python"."""
        return explaining.backend_of(self._stacks())

    def explain(self) -> str:
        """Where each layer of each env runs, why, and what would make it faster."""
        advice = ["SubprocVecEnv and AsyncVectorEnv step envs on all cores."] if len(self.envs) > 1 else []
        return explaining.explain(self._stacks(), "in the trainer's process", advice)

"""What envring adds to each library's serial class, whose envs stay in the trainer."""

from typing import Any

import gymnasium as gym

from envring._envs import explaining, fusing
from envring._face.attributes import Computed
from envring._pool.options import Options, say_once
from envring._shared import errors


class Serial:
    envs: list[gym.Env]
    _fuses = False

    def _fuse_envs(self, backend: str | None) -> None:
        wanted = Options(backend).backend
        self._fuses = wanted != "python"
        refusals = [why for env in self._gymnasium_envs() for why in fusing.fuse(env) if why] if self._fuses else []
        if refusals and wanted == "native":
            self.close()  # type: ignore[attr-defined]
            raise errors.NotNative.because(str(refusals[-1]))
        for why in refusals:
            say_once(str(why), why.surprising)

    def _gymnasium_envs(self) -> list[gym.Env]:
        return [env for env in getattr(self, "envs", ()) if isinstance(env, gym.Env)]

    def _unfuse_envs(self) -> None:
        """The user's envs are then as they were given, and are freed with their last reference."""
        for env in self._gymnasium_envs() if self._fuses else ():
            fusing.unfuse(env)
        self._fuses = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for env in self._gymnasium_envs() if self._fuses else ():
            # In a cycle that was entered through an env, that one has no attributes yet.
            if vars(env):
                fusing.fuse(env)

    @Computed
    def backend(self) -> str:
        """Is "native" if every layer of every env steps in C++, and else "python"."""
        return explaining.backend_of([explaining.look_at(env, self._fuses) for env in self.envs])

    def explain(self) -> str:
        """Where each layer of each env runs, why, and what would make it faster."""
        stacks = [explaining.look_at(env, self._fuses) for env in self.envs]
        advice = ["SubprocVecEnv and AsyncVectorEnv step envs on all cores."] if len(stacks) > 1 else []
        return explaining.explain(stacks, "in the trainer's process", advice)

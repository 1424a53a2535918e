"""SB3's VecNormalize, with its arithmetic in C++. Its state is SB3's own objects."""

import copy
import copyreg
import inspect
from typing import Any, SupportsIndex

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import vec_normalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvStepReturn
from stable_baselines3.common.vec_env.vec_normalize import VecNormalize as _Replaced

from envring._client import normalize, update_moments
from envring._pool.options import positive_integer
from envring.sb3._signatures import extending

# If the user overrides or patches one of these methods, that version is called instead of our arithmetic.
_UPDATE, _NORMALIZE = RunningMeanStd.update, _Replaced._normalize_obs


def _update(moments: RunningMeanStd, batch: np.ndarray) -> None:
    plain = type(moments) is RunningMeanStd and getattr(moments.update, "__func__", None) is _UPDATE
    if not (plain and update_moments(moments, batch)):
        moments.update(batch)


def _normalized(wrapper: _Replaced, obs: Any, moments: Any) -> np.ndarray | None:
    if type(moments) is not RunningMeanStd or getattr(wrapper._normalize_obs, "__func__", None) is not _NORMALIZE:
        return None
    return normalize(obs, moments, True, wrapper.epsilon, wrapper.clip_obs)


class VecNormalize(_Replaced):
    """SB3's VecNormalize with identical results and files, and its arithmetic in C++, over any vector env.

    With an `obs_update_interval` above 1 the results are not SB3's. The observations' statistics then change only once
    in so many steps, so the envs can run ahead in between. See docs/rollouts.md.
    """

    obs_update_interval = 1
    _steps_seen = 0
    _unapplied: dict[Any, RunningMeanStd] | None = None  # the moments of the observations since the last update

    @extending(_Replaced.__init__)
    def __init__(self, *args: Any, obs_update_interval: int = 1, **keywords: Any) -> None:
        self.obs_update_interval = positive_integer("obs_update_interval", obs_update_interval)
        super().__init__(*args, **keywords)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if self.obs_update_interval == 1:
            state.pop("obs_update_interval", None)
        return state

    def _steps_to_update(self) -> int:
        """The first statistics are only those of one reset. So the first intervals are short, and double."""
        seen, interval = self._steps_seen, self.obs_update_interval
        return min(1 << seen.bit_length(), interval) - seen if seen < interval else interval - seen % interval

    def _note(self, obs: Any) -> None:
        by_key: Any = self.obs_rms if isinstance(self.obs_rms, dict) else {None: self.obs_rms}
        if is_late := self.obs_update_interval > 1:
            self._unapplied = self._unapplied or {key: RunningMeanStd(0, one.mean.shape) for key, one in by_key.items()}
        for key, moments in (self._unapplied if is_late and self._unapplied else by_key).items():
            _update(moments, obs if key is None else obs[key])
        if is_late and self._unapplied:
            if self._steps_to_update() == 1:
                for key, moments in self._unapplied.items():
                    by_key[key].combine(moments)
                self._unapplied = None
            self._steps_seen += 1

    def step_wait(self) -> VecEnvStepReturn:
        obs: Any
        obs, rewards, dones, infos = self.venv.step_wait()
        self.old_obs, self.old_reward = obs, rewards
        if self.training and self.norm_obs:
            self._note(obs)
        obs = self.normalize_obs(obs)
        if self.training:
            self._update_reward(rewards)
        rewards = self.normalize_reward(rewards)

        if ended := np.asarray(dones).nonzero()[0].tolist():
            for env in ended:
                if "terminal_observation" in (info := infos[env]):
                    info["terminal_observation"] = self.normalize_obs(info["terminal_observation"])
            self.returns[dones] = 0
        return obs, rewards, dones, infos

    def _update_reward(self, reward: np.ndarray) -> None:
        self.returns = returns = self.returns * self.gamma + reward
        _update(self.ret_rms, returns)

    def normalize_obs(self, obs: Any) -> Any:
        if not self.norm_obs:
            return super().normalize_obs(obs)
        if not (isinstance(obs, dict) and isinstance(self.obs_rms, dict)):
            result = _normalized(self, obs, self.obs_rms)
            return super().normalize_obs(obs) if result is None else result
        parts = {key: _normalized(self, obs[key], self.obs_rms[key]) for key in self.norm_obs_keys or ()}
        if any(part is None for part in parts.values()):
            return super().normalize_obs(obs)
        whole = copy.copy(obs)
        whole.update({key: parts[key] if key in parts else copy.deepcopy(obs[key]) for key in obs})
        return whole

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        if self.norm_reward and type(self.ret_rms) is RunningMeanStd:
            result = normalize(reward, self.ret_rms, False, self.epsilon, self.clip_reward)
            if result is not None:
                return result
        return super().normalize_reward(reward)

    def __deepcopy__(self, memo: dict[int, Any]) -> "VecNormalize":
        """Unlike a pickle, a copy keeps its class."""
        copied = memo[id(self)] = object.__new__(type(self))
        copied.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return copied

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A pickle names SB3's class, so that it opens where envring is not installed."""
        if type(self) is not VecNormalize:
            return super().__reduce_ex__(protocol)
        # Under `envring run`, SB3's name is bound to this class.
        named = vec_normalize.VecNormalize
        return copyreg._reconstructor, (named, object, None), self.__getstate__()  # type: ignore[attr-defined]

    @staticmethod
    def load(load_path: str, venv: VecEnv) -> _Replaced:
        loaded = _Replaced.load(load_path, venv)
        if type(loaded) is _Replaced:
            loaded.__class__ = VecNormalize
            loaded.class_attributes = dict(inspect.getmembers(VecNormalize))
        return loaded

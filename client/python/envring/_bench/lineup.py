"""Who competes on an env, and which settings each of them may choose from."""

import contextlib
import dataclasses
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import gymnasium as gym

import envring
from envring import _client, _core
from envring._bench import atari, contenders
from envring._bench.rounds import Contender, Result, compare
from envring._pool.local import LocalPool

OURS = "envring"
OURS_TUNED = "envring, tuned"
OURS_SB3 = "envring, SB3's face"
LIMIT = "Limit"


def _plain_id(env: gym.Env) -> str | None:
    spec = env.spec
    registered = gym.registry.get(spec.id) if spec is not None else None
    if spec is None or registered is None or spec.additional_wrappers:
        return None
    same = (repr(spec.kwargs), spec.max_episode_steps) == (repr(registered.kwargs), registered.max_episode_steps)
    return spec.id if same else None


@dataclasses.dataclass
class Subject:
    """What is known of the env before anything is timed."""

    env: str
    asked: str | None  # the backend that was asked for
    backend: str
    is_plugin: bool
    is_mujoco: bool
    has_numpy_version: bool
    env_id: str | None  # the registered id that gives this very env
    threaded: bool = True
    game: dict[str, Any] | None = None  # see envring._bench.atari

    @staticmethod
    def examine(env: str, asked: str | None) -> "Subject":
        with contextlib.closing(envring.make_vec(contenders.target(env), 1, backend=asked)) as envs:
            assert isinstance(envs._pool, LocalPool)
            backend, facts = envs.backend, envs._pool.handle.describe()
            threaded = facts["is_native"] or facts["envs"]["threads"]
        if _client.is_plugin_path(env) or contenders.ABROAD in env:
            return Subject(env, asked, backend, contenders.ABROAD not in env, False, False, None, threaded)
        with contenders.maker(env)() as one:
            is_mujoco = all(hasattr(one.unwrapped, name) for name in ("model", "data", "frame_skip"))
            env_id, game = _plain_id(one), atari.settings_of(one)
        has_numpy_version = env in gym.registry and gym.spec(env).vector_entry_point is not None and not game
        return Subject(env, asked, backend, False, is_mujoco, has_numpy_version, env_id, threaded, game)


class Lineup:
    def __init__(self, subject: Subject, num_envs: int, pythons: Sequence[str] = ()) -> None:
        """`pythons` are the interpreters, after this one, in which to look for a peer."""
        self.subject, self.num_envs, self._pythons = subject, num_envs, [sys.executable, *pythons]
        self.options: dict[str, list[Contender]] = {}
        self.missing: dict[str, str] = {}
        self._cores = _core.usable_cores()
        self._add_ours()
        if not subject.is_plugin:
            self._add_peers()
        loop = "plain_loop" if subject.asked == "python" else "fused_loop"
        self._add(
            LIMIT, "limit", [{"kind": "bare_native" if subject.threaded else "emulator" if subject.game else loop}]
        )

    def _add(self, label: str, kind: str, options: Iterable[dict[str, Any]], needs: str | None = None) -> None:
        python = sys.executable if needs is None else self._python_with(needs)
        if python is None or (kind == "envring_sb3" and python != sys.executable):
            self.missing[label] = f"{needs} is not installed"
            return
        distinct = {repr(settings): settings for settings in options}
        self.options[label] = [Contender(label, kind, settings, python) for settings in distinct.values()]

    def _python_with(self, module: str) -> str | None:
        probe = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({module!r}) is None)"
        has_it = (p for p in self._pythons if subprocess.run([p, "-c", probe], capture_output=True).returncode == 0)
        return next(has_it, None)

    def _add_ours(self) -> None:
        backend, n = {"backend": self.subject.asked}, self.num_envs
        self._add(OURS, "envring_gymnasium", [backend])
        # More processes than cores only help envs that wait.
        counts = {1, self._cores // 2 or 1, self._cores, 1 if self.subject.threaded else n}
        tuned = [{**backend, "workers": min(count, n), "copy": False} for count in sorted(counts)]
        self._add(OURS_TUNED, "envring_gymnasium", tuned)
        self._add(OURS_SB3, "envring_sb3", [backend], "stable_baselines3")

    def _add_peers(self) -> None:
        n, cores = self.num_envs, self._cores
        self._add("DummyVecEnv", "sb3", [{"cls": "DummyVecEnv"}], "stable_baselines3")
        self._add("SyncVectorEnv", "gymnasium", [{"cls": "SyncVectorEnv", "copy": False}])
        if n <= 64 * cores:
            self._add("SubprocVecEnv", "sb3", [{"cls": "SubprocVecEnv"}], "stable_baselines3")
            self._add("AsyncVectorEnv", "gymnasium", [{"cls": "AsyncVectorEnv", "copy": False}])
        else:
            self.missing["SubprocVecEnv"] = self.missing["AsyncVectorEnv"] = f"it would start {n} processes"
        if self.subject.has_numpy_version:
            self._add("Gymnasium's NumPy version", "gymnasium_numpy", [{}])
        if self.subject.is_mujoco:
            self._add("mujoco.batch", "mujoco_batch", [{}], "mujoco.batch")

        # AtariVectorEnv and EnvPool can also return a part of the envs at a time, while the others run on.
        threads = [{"num_threads": count, "batch_size": n} for count in (1, min(cores, n))]
        threads += [{"num_threads": min(cores, n), "batch_size": max(1, n // 2)}]
        if game := self.subject.game:
            self._add("AtariVectorEnv", "atari_vector_env", [{**own, **game} for own in threads])
            self._add("EnvPool", "envpool", [{**own, **atari.for_envpool(game)} for own in threads], "envpool")
        elif self.subject.env_id is None:
            self.missing["EnvPool"] = "it runs only its own versions of registered envs"
        else:
            self._add("EnvPool", "envpool", [{**own, "env_id": self.subject.env_id} for own in threads], "envpool")
        forms: list[dict[str, Any]] = [{"backend": "Serial"}]
        for workers in sorted({cores - 1, cores} - {0}):
            parts = sorted({1, 2} if workers % 2 == 0 else {1}) if n % workers == 0 else ()
            forked = {"backend": "Multiprocessing", "num_workers": workers, "overwork": True}
            forms += [{**forked, "batch_size": n // part} for part in parts]
        self._add("PufferLib", "pufferlib", forms, "pufferlib")

    def _best(self, options: list[Contender], seconds: float) -> Contender:
        if len(options) == 1:
            return options[0]
        numbered = [dataclasses.replace(option, label=str(i)) for i, option in enumerate(options)]
        trial = compare(self.subject.env, self.num_envs, numbered, 3, seconds)
        return options[int(max(trial.rates, key=lambda label: trial.rate(label).median, default=0))]

    def race(self, rounds: int, seconds: float, only: Sequence[str] | None = None) -> Result:
        """A short trial picks each contender's settings, so that the figures come from fresh rounds."""
        wanted = only or [*self.options, *self.missing]
        field = [self._best(self.options[label], seconds) for label in wanted if label in self.options]
        result = compare(self.subject.env, self.num_envs, field, rounds, seconds)
        result.missing.update({label: self.missing[label] for label in wanted if label in self.missing})
        return result

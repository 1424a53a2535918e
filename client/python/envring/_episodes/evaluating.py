"""envring.evaluate."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from envring._core import Autoreset
from envring._envs import calls
from envring._envs.chunks import wrapper as chunks
from envring._episodes import actions
from envring._episodes.episode import Episode, Episodes, cause_of
from envring._episodes.filming import Filming
from envring._episodes.progress import Show, showing
from envring._episodes.schedule import Schedule, orders_of
from envring._episodes.trajectory import Trajectory
from envring._pool.options import positive_integer
from envring._pool.protocol import Results
from envring._rollouts.ahead import Guard
from envring._rollouts.stack import Stack
from envring._shared import errors
from envring._shared.source import EnvFn

Policy = Callable[[Any, list[Episode]], Any]

_LOSS = "envring.failure"  # as kFailureKey in client/src/recovery/lost_episodes.h


def evaluate(
    envs: Any,
    policy: Policy,
    seeds: Iterable[int],
    options: Sequence[Any] | dict[str, Any] | None = None,
    env_fns: Sequence[EnvFn] | EnvFn | None = None,
    min_envs: int | None = None,
    keep: bool = False,
    video_folder: Any = None,
    video_when: Callable[[Episode], bool] | None = None,
    *,
    max_steps: int | None = None,
    progress: bool = True,
) -> Episodes:
    """Runs one episode for each seed, and returns them in that order. See docs/evaluating.md.

    policy(observations, episodes) gets a row and an Episode for each env that waits for an action, and returns a row of
    actions for each. An exception from here has the episodes that were finished, as its attribute `episodes`.

    `options` are for each episode's reset, and `env_fns` make each one's env: one for each, or one for all. With
    `min_envs`, the policy is asked as soon as so many envs are ready. `keep` keeps each episode's arrays, and
    `max_steps` truncates it.

    With `video_folder`, each episode for which `video_when(episode)` is true gets a clip, named like
    episode-07-seed-107.mp4. It replaces a file of that name once it is whole. The envs need render_mode="rgb_array".
    """
    face, orders = _face_of(envs), orders_of(seeds, options, env_fns)
    if video_when is not None and (video_folder is None or not callable(video_when)):
        raise ValueError("`video_when` must be a function that takes an episode, and needs a `video_folder`")
    if video_folder is not None and env_fns is None and face.render_mode != "rgb_array":
        raise ValueError(f'for `video_folder`, make the envs with render_mode="rgb_array", not {face.render_mode!r}')
    run = _Run(face, policy, Schedule(orders, face._pool.restarts), keep)
    run.min_envs = face.num_envs if min_envs is None else positive_integer("min_envs", min_envs)
    run.max_steps = math.inf if max_steps is None else positive_integer("max_steps", max_steps)
    try:
        with contextlib.ExitStack() as stack:
            run.take_the_pool(stack)
            if video_folder is not None:
                run.filming = stack.enter_context(Filming(face._pool, video_folder, video_when, len(orders)))
            run.play(stack.enter_context(showing(len(orders))) if progress else lambda *_: None)
        episodes = run.schedule.results()
        if episodes and all(episode.error for episode in episodes):
            raise episodes[0].error
    except BaseException as error:
        run.explain(error)
        raise
    return episodes


def _face_of(envs: Any) -> Any:
    stack, name = Stack(envs) if hasattr(envs, "num_envs") else None, type(envs).__name__
    if stack is None or not stack.has_a_pool:
        raise TypeError(
            f"evaluate() needs envring's AsyncVectorEnv or SubprocVecEnv, got a {name}. Make it with envring.make_vec, "
            "or pass vec_env_cls=SubprocVecEnv to envring.sb3.make_vec_env."
        )
    if stack.wrappers:
        raise TypeError(
            f"{name} needs all envs to step together, and episodes do not. Pass `envs.unwrapped`, and do that "
            "wrapper's work in the policy or in a wrapper of each env."
        )
    if stack.has_teams:
        raise TypeError("evaluate() is for envs of one agent")
    return envs


class _OnlyCalls(Guard):
    """The pool as the policy may use it: it can call the envs that wait for it."""

    def call(self, requests: Sequence[calls.Request], envs: Sequence[int]) -> list[Any]:
        if requests and isinstance(requests[0], calls.Rebuild):
            self._refuse()
        return self._pool.call(list(map(calls.InEpisode, requests)), envs)

    def pending(self) -> int:
        return 0

    def drain(self) -> None:
        """The pending steps are those of other episodes."""

    def _refuse(self) -> NoReturn:
        raise errors.Error(
            "the envs are at different steps of different episodes. During evaluate(), call only those that wait for "
            "the policy, as in envs.call_each(name, env_ids=[episode.env for episode in episodes])."
        )


class _Run:
    min_envs: int
    max_steps: float
    filming: Filming | None = None
    _unkept: str | None = None

    def __init__(self, face: Any, policy: Policy, schedule: Schedule, keeps: bool) -> None:
        self._face, self.pool, self._policy, self.schedule, self._keeps = face, face._pool, policy, schedule, keeps
        self._is_gymnasiums = hasattr(face, "_first_ready")
        self._running: dict[int, Episode] = {}  # by env
        self._trajectories: dict[int, Trajectory] = {}
        self._resetting: set[int] = set()
        self._free = list(self.pool.all)

    def take_the_pool(self, undo: contextlib.ExitStack) -> None:
        face, pool = self._face, self.pool
        undo.enter_context(face._turns.lock)
        face._settle("evaluate")
        if self._is_gymnasiums:
            face._refuse_first_ready("evaluate")
        self._takes_chunks = pool.call([calls.InEpisode(calls.HasAttr(chunks.MARK))], [0])[0]
        self._packed = {env for one in pool.stats()["workers"] if len(one["envs"]) > 1 for env in one["envs"]}
        undo.callback(setattr, pool, "autoreset", pool.autoreset)
        undo.callback(pool.set_episodic, False)
        pool.autoreset = Autoreset.Disabled
        self._unkept = pool.set_episodic(True)
        undo.enter_context(_OnlyCalls(face))

    def play(self, show: Show) -> None:
        self._start_episodes()
        while self._running:
            show(len(self.schedule.finished), self._running.values())
            results = self._receive()
            rows = [] if results is None else self._take(results)
            self._start_episodes()
            if results is not None and rows:
                self._act(results, rows)
        show(len(self.schedule.finished), ())

    def _start_episodes(self) -> None:
        self._free.sort(reverse=True)
        while self._free and (episode := self.schedule.next(bool(self._running))):
            env = episode.env = self._free.pop()
            self._running[env], (seed, options, env_fn) = episode, self.schedule.orders[episode.index]
            self._resetting.add(env)
            if self._keeps:
                self._trajectories[env] = Trajectory()
            try:
                self.pool.start_resets([env], [calls.Reset(seed, options, self._is_gymnasiums, None, env_fn)])
            except Exception as error:
                _add_note(error, f"Raised while starting {episode.name}.")
                raise

    def _receive(self) -> Results | None:
        """None if an env has raised."""
        try:
            return self.pool.receive(min(self.min_envs, len(self._running)))
        except Exception as error:
            if isinstance(error, errors.WorkerDied | errors.ServerGone | errors.StepTimeout):
                raise
            if not (failed := sorted(self._running.keys() - self.pool.stepping())):
                raise
            if isinstance(error, errors.UnfitEnv):
                error.args = (f"{self._running[failed[0]].name}: {error}",)
                raise
            for env in failed:
                self._crash(self._running[env], error)
        return None

    def _take(self, results: Results) -> list[int]:
        """Counts the steps, and returns the rows that need an action, in the order of their envs."""
        infos, envs = self._face._layout.infos_by_env(results), results.envs.tolist()  # type: ignore[union-attr]
        outcomes = list(
            zip(results.rewards.tolist(), results.terminated.tolist(), results.truncated.tolist(), strict=True)
        )
        rows = []
        for row in sorted(range(len(envs)), key=envs.__getitem__):
            episode, info = self._running[envs[row]], infos[row]
            if _LOSS in info:
                self._crash(episode, errors.Error(info[_LOSS]))
                continue
            rows.append(row)
            reward = self._count(episode, results.outcomes.get(row, outcomes[row]), info)
            if self._keeps:
                self._trajectories[episode.env].add_result([leaf[row] for leaf in results.leaves], reward, info)
        episodes = [self._running[envs[row]] for row in rows]
        if self.filming is not None:
            self.filming.capture(episodes)
        for episode in (one for one in episodes if one.terminated or one.truncated):
            self._end(episode, True)
        return [row for row in rows if envs[row] in self._running]

    def _count(self, episode: Episode, outcome: tuple[Any, Any, Any], info: Any) -> Any:
        """Returns the reward."""
        episode.info, (reward, terminated, truncated) = info, outcome
        if episode.env in self._resetting:
            return self._resetting.remove(episode.env)
        if type(reward) is not float:
            reward, terminated, truncated = np.asarray(reward, np.float64)[()], np.all(terminated), np.all(truncated)
        episode.total_reward, episode.length = episode.total_reward + reward, episode.length + 1
        episode.terminated, episode.truncated = bool(terminated), bool(truncated) or episode.length >= self.max_steps
        if info and (success := chunks.success_in(info)) is not None:
            episode.success = episode.success or success
        return reward

    def _act(self, results: Results, rows: list[int]) -> None:
        envs: Any = results.envs
        leaves: Any = results.leaves
        if rows != list(range(len(envs))):
            envs, leaves = (
                envs[rows],
                [[one[row] for row in rows] if type(one) is list else one[rows] for one in leaves],
            )
        episodes = [self._running[env] for env in envs.tolist()]
        given = self._policy(self._face._batcher.batch(leaves, envs), list(episodes))
        each = actions.rows_of(self.pool.action_space, given, episodes, self._takes_chunks)
        self.pool.send_actions(each, envs.tolist(), iter)
        for episode, action in zip(episodes, each, strict=True) if self._keeps else ():
            self._trajectories[episode.env].add_action(action)

    def _crash(self, episode: Episode, error: Exception) -> None:
        episode.error = error
        again = self.schedule.tries_again(episode, type(error) is errors.Error and episode.env in self._packed)
        fate = "is tried again" if again else "is left out"
        errors.warn(f"{episode.name} crashed after {episode.length} steps, and {fate}. {cause_of(episode)}")
        self._end(episode, not again)

    def _end(self, episode: Episode, is_final: bool) -> None:
        del self._running[episode.env]
        self._free.append(episode.env)
        if self._keeps:
            self._trajectories.pop(episode.env).give_to(episode, self._face._batcher, self.pool.action_space)
        if is_final:
            self.schedule.finished[episode.index] = episode
        if self.filming is not None:
            self.filming.finish(episode, is_final)

    def explain(self, error: Any) -> None:
        """Adds to the error what was running, and what is finished."""
        error.episodes = finished = self.schedule.results()
        if running := [f"{one.name} at step {one.length} on env {env}" for env, one in sorted(self._running.items())]:
            _add_note(error, f"evaluate() was running {', '.join(running)}.")
        elif finished and finished[0].error is error:
            _add_note(error, f"Every episode has crashed. This is the error of {finished[0].name}.")
        if self._unkept and isinstance(error, errors.WorkerDied | errors.StepTimeout):
            _add_note(error, f"The worker was not replaced, since a new one would lack the effect of {self._unkept}.")
        _add_note(error, f"This exception's `episodes` has the {len(finished)} that were finished.")


def _add_note(error: Any, note: str) -> None:
    error.__notes__ = [*getattr(error, "__notes__", ()), note]

"""A clip for each episode. Each env has a recorder, which encodes its frames as they come."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

from envring._envs import calls
from envring._episodes.episode import Episode
from envring._pool.protocol import Pool
from envring._video.clips import Clips, make_folder

_UNFINISHED = ".part"  # so that a clip which is not wanted replaces no earlier run's


class Filming(contextlib.ExitStack):
    def __init__(self, pool: Pool, folder: Any, wants: Callable[[Episode], bool] | None, count: int) -> None:
        super().__init__()
        self._pool, self._folder, self._wants, self._digits = pool, os.fspath(folder), wants, len(str(count - 1))
        self._clips: dict[int, Clips] = {}
        self._unfinished: set[str] = set()
        make_folder(self._folder)
        self.callback(self._remove_unfinished)
        self._clips_of(0)  # a missing encoder shows before any episode starts

    def _remove_unfinished(self) -> None:
        for path in filter(os.path.exists, self._unfinished):
            os.remove(path)

    def _clips_of(self, env: int) -> Clips:
        if env not in self._clips:
            self._clips[env] = Clips(None, 30, drop_frames=False, sequel="The episode goes on.")
            self.callback(self._clips[env].close)
        return self._clips[env]

    def _ask(self, request: calls.Request, envs: list[int]) -> list[Any]:
        """Each env's answer, or its error."""
        try:
            return self._pool.call([request] * len(envs), envs)
        except Exception as error:
            self._pool.check()
            return [error] if len(envs) == 1 else [self._ask(request, [env])[0] for env in envs]

    def capture(self, episodes: Sequence[Episode]) -> None:
        """The envs draw at the same time."""
        new = [episode for episode in episodes if episode.length == 0]
        for episode, metadata in zip(new, self._ask(calls.GetAttr("metadata"), [one.env for one in new]), strict=True):
            name = f"episode-{episode.index:0{self._digits}}-seed-{episode.seed}.mp4"
            episode.video = os.path.join(self._folder, name + _UNFINISHED)
            self._unfinished.add(episode.video)
            rate = metadata.get("render_fps") if isinstance(metadata, dict) else None
            self._clips_of(episode.env).begin(episode.video, lambda *_: (1, 1), rate or 30)
        envs = [episode.env for episode in episodes if self._clips[episode.env].problem is None]
        for env, frame in zip(envs, self._ask(calls.Render(), envs), strict=True):

            def tiles(frame: Any = frame) -> list[Any]:
                if isinstance(frame, Exception):
                    raise frame
                return [frame]

            self._clips[env].capture([0], tiles)

    def finish(self, episode: Episode, is_final: bool) -> None:
        """An episode that is tried again gets a new clip."""
        if (path := episode.video) is None:
            return
        self._clips[episode.env].finish()
        episode.video = None
        if not os.path.exists(path):
            return
        if is_final and (self._wants is None or self._wants(episode)):
            episode.video = path.removesuffix(_UNFINISHED)
            os.replace(path, episode.video)
        else:
            os.remove(path)
        self._unfinished.discard(path)

"""The trainer's part in `envring record`: a clip of one env, taken between the steps of any script."""

import contextlib
import os
import select
import socket

from envring._video.clips import Clips, Painter


class Tap:
    """It answers in lines: "started", and then "done FRAMES WANTED" or "failed WHY"."""

    def __init__(self, file: int, reply: int, env: int, seconds: float) -> None:
        self._file, self._reply = os.fdopen(file, "wb"), socket.socket(fileno=reply)
        self.env, self._seconds = env, seconds
        self._clips: Clips | None = None
        self._frames = 0

    def capture(self, pool: Painter) -> bool:
        """Returns whether it wants more frames. Nothing that goes wrong here reaches the training."""
        try:
            # The command sends nothing, so a readable socket means that it has given up.
            poller = select.poll()
            poller.register(self._reply, select.POLLIN)
            if not poller.poll(0):
                clips = self._clips if self._clips is not None else self._start(pool)
                clips.capture([self.env], follow=True)
                if clips.problem is None and len(clips) < self._frames:
                    return True
            self.end()
        except Exception as error:
            self.end(str(error))
        return False

    def _start(self, pool: Painter) -> Clips:
        if self.env >= pool.num_envs:
            raise ValueError(f"the pool has only {pool.num_envs} envs")
        rate = pool.metadata_of(self.env).get("render_fps") or 30
        self._frames = max(1, round(rate * self._seconds))
        self._clips = Clips(pool, rate, drop_frames=False)
        self._clips.begin("the clip", lambda *_: (1, 1), rate, self._file)
        self._say("started")
        return self._clips

    def end(self, problem: str | None = None) -> None:
        frames = 0
        if self._clips is not None:
            frames = len(self._clips)
            self._clips.finish()
            self._clips.close()
            problem = problem or self._clips.problem
        self._say(f"failed {' '.join(problem.split())}" if problem else f"done {frames} {self._frames}")
        self._file.close()
        self._reply.close()

    def _say(self, line: str) -> None:
        with contextlib.suppress(OSError):
            self._reply.send(f"{line}\n".encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

"""The progress bar."""

import contextlib
import time
from collections.abc import Callable, Collection, Iterator

from envring._episodes.episode import Episode

_PERIOD = 0.2

Show = Callable[[int, Collection[Episode]], None]


@contextlib.contextmanager
def showing(count: int) -> Iterator[Show]:
    """Gives a function that takes the number of finished episodes, and those that run. It starts no thread."""
    from rich import console, progress

    columns = (
        "Episodes", progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(), progress.TextColumn("{task.description}"),
    )  # fmt: skip
    # The policy's own prints must stay on their stream.
    bar = progress.Progress(*columns, console=console.Console(stderr=True), auto_refresh=False, redirect_stdout=False)
    task, due = bar.add_task("", total=count), 0.0

    def show(finished: int, running: Collection[Episode]) -> None:
        nonlocal due
        if time.monotonic() >= due or not running:
            longest = max(running, key=lambda episode: episode.length, default=None)
            text = f"{longest.name} is at step {longest.length}" if longest else ""
            bar.update(task, completed=finished, description=text, refresh=True)
            due = time.monotonic() + _PERIOD

    with bar:
        yield show

"""Takes a run's logs back to a checkpoint, so that they go on with no gap and no row twice.

A script makes its Monitors and loggers anew, and they empty their files. So a checkpoint holds those files' text.
TensorBoard's files stay, and are cut back to the sizes that they had.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

from stable_baselines3.common import logger as sb3

from envring._envs.monitor_logs import rewrite
from envring.sb3._checkpoints import folder


def use_earlier_run(model: Any, name: str | None) -> None:
    """Logs to the earlier TensorBoard run `name`, where SB3 would number a new run."""
    if name is not None and model.tensorboard_log is not None and not model._custom_logger:
        formats = ["stdout"] * (model.verbose >= 1) + ["tensorboard"]
        model.set_logger(sb3.configure(os.path.join(model.tensorboard_log, name), formats))


class Logs:
    def __init__(self, logger: sb3.Logger, wrappers: dict[str, Any], own: Path) -> None:
        """`own` is the folder of the checkpoints."""
        self._logger, self._register = logger, own / "tensorboard.json"
        formats = logger.output_formats
        self._writers: list[Any] = [one.writer for one in formats if isinstance(one, sb3.TensorBoardOutputFormat)]
        self._tables = [one for one in formats if isinstance(one, sb3.CSVOutputFormat)]
        self._files: dict[str, IO[str]] = {
            type(one).__name__: one.file
            for one in formats
            if isinstance(one, sb3.CSVOutputFormat | sb3.JSONOutputFormat | sb3.HumanOutputFormat)
            and getattr(one, "own_file", True)
        }
        writers = ((name, vars(wrapper).get("results_writer")) for name, wrapper in wrappers.items())
        self._files |= {name: writer.file_handler for name, writer in writers if writer}
        self._earlier: list[str] = json.loads(self._register.read_text()) if self._register.exists() else []

    def _event_files(self) -> list[str]:
        return [os.path.basename(writer._get_file_writer().event_writer._file_name) for writer in self._writers]

    def _paths(self, names: Iterable[str]) -> list[Path]:
        paths = (Path(self._logger.dir or "", name) for name in names)
        return [path for path in paths if path.exists()]

    def register(self) -> None:
        """Lists this run's event files on disk, since only those may be cut back later."""
        if self._writers:
            with folder.replacing(self._register) as file:
                file.write(json.dumps([*self._earlier, *self._event_files()]).encode())

    def save(self) -> dict[str, Any]:
        for each in (*self._writers, *self._files.values()):
            each.flush()
        events = self._paths([*self._earlier, *self._event_files()])
        for path in events:
            folder.sync(path)
        return {
            "events": {path.name: path.stat().st_size for path in events},
            "texts": {name: Path(file.name).read_bytes() for name, file in self._files.items()},
            "columns": [list(table.keys) for table in self._tables],
        }

    def load(self, saved: dict[str, Any]) -> None:
        for path in self._paths(set(self._earlier) - set(self._event_files())):
            size = min(saved["events"].get(path.name, 0), path.stat().st_size)
            os.truncate(path, size) if size else path.unlink()
        for name, file in self._files.items():
            with contextlib.suppress(KeyError):
                rewrite(file, saved["texts"][name])
        for table, keys in zip(self._tables, saved["columns"], strict=False):
            table.keys = keys

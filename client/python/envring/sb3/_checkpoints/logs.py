"""Takes a run's logs back to a checkpoint, so that they go on with no gap and no row twice.

A script makes its Monitors and loggers anew, and they empty their files. So a checkpoint holds those files' text.
TensorBoard's files stay, and are cut back to the sizes that they had.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stable_baselines3.common import logger as sb3

from envring._envs.monitor_logs import guarded_file_of
from envring._shared.log_files import GuardedLog, rewrite, text_of
from envring.sb3._checkpoints import folder


def name_of_run(model: Any) -> str | None:
    """The model's TensorBoard run, as a path below `tensorboard_log`."""
    return model.tensorboard_log and model.logger.dir and os.path.relpath(model.logger.dir, model.tensorboard_log)


def use_earlier_run(model: Any, name: str | None) -> None:
    """Logs to the earlier TensorBoard run `name`, where SB3 would number a new run."""
    if name is not None and model.tensorboard_log is not None and not model._custom_logger:
        formats = ["stdout"] * (model.verbose >= 1) + ["tensorboard"]
        model.set_logger(sb3.configure(os.path.join(model.tensorboard_log, name), formats))


class Logs:
    def __init__(self, logger: sb3.Logger, own: Path) -> None:
        """`own` is the folder of the checkpoints."""
        self._logger, self._register = logger, own / "tensorboard.json"
        formats = logger.output_formats
        self._writers: list[Any] = [one.writer for one in formats if isinstance(one, sb3.TensorBoardOutputFormat)]
        self._tables = [one for one in formats if isinstance(one, sb3.CSVOutputFormat)]
        self._files: dict[str, Any] = {}
        for one in formats:
            is_text = isinstance(one, sb3.CSVOutputFormat | sb3.JSONOutputFormat | sb3.HumanOutputFormat)
            if is_text and getattr(one, "own_file", True):
                self._files[type(one).__name__] = vars(one)["file"] = GuardedLog.of(vars(one)["file"])
        self._earlier: list[str] = []
        # If the list is damaged, the curves keep the points that were logged after the checkpoint.
        with contextlib.suppress(FileNotFoundError, ValueError):
            self._earlier = json.loads(self._register.read_text())

    def _files_with(self, wrappers: dict[str, Any]) -> dict[str, Any]:
        return self._files | {name: guarded_file_of(vars(one).get("results_writer")) for name, one in wrappers.items()}

    def texts(self, wrappers: dict[str, Any]) -> dict[str, bytes | None]:
        return {name: text_of(file) for name, file in self._files_with(wrappers).items() if file}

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

    def save(self, wrappers: dict[str, Any]) -> dict[str, Any]:
        for writer in self._writers:
            writer.flush()
        events = self._paths([*self._earlier, *self._event_files()])
        for path in events:
            folder.sync(path)
        return {
            "events": {path.name: path.stat().st_size for path in events},
            "texts": self.texts(wrappers),
            "columns": [list(table.keys) for table in self._tables],
        }

    def load(self, saved: dict[str, Any], wrappers: dict[str, Any], is_finished: bool) -> None:
        """The curves of a finished run stay, since a later stage may have added to their file."""
        for path in () if is_finished else self._paths(set(self._earlier) - set(self._event_files())):
            size = min(saved["events"].get(path.name, 0), path.stat().st_size)
            os.truncate(path, size) if size else path.unlink()
        for name, file in self._files_with(wrappers).items():
            rewrite(file, saved["texts"].get(name))
        for table, keys in zip(self._tables, saved["columns"], strict=False):
            table.keys = keys

"""Shows MuJoCo's warnings once each in a Python worker, in place of writing MUJOCO_LOG.TXT."""

import re
import sys
from typing import Any

from envring._shared.imports import when_imported

_seen: set[str] = set()


def _show(message: str) -> None:
    kind = re.split(r"\d", message)[0]
    if kind not in _seen:
        _seen.add(kind)
        print(f"MuJoCo: {message}", file=sys.stderr)


def _route(mujoco: Any) -> None:
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_show)


def install() -> None:
    when_imported("mujoco", _route)

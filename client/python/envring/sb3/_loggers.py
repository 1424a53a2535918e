"""Closes the logger that a new learn() supersedes.

SB3 makes a logger at each learn() and never closes it. With TensorBoard, each keeps a thread and a
file open.
"""

import functools
import weakref
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from envring._shared import patches

# For each model, a finalizer that closes the logger that SB3 last made for it.
_closers: weakref.WeakKeyDictionary[BaseAlgorithm, tuple[Any, weakref.finalize]] = weakref.WeakKeyDictionary()


def close_superseded(model: BaseAlgorithm) -> None:
    """Closes the logger of the model's previous learn(). Call it once learn() has set the new logger up."""
    logger, close = _closers.pop(model, (None, None))
    if close is not None and logger is model.logger:
        close.detach()
    elif close is not None:
        close()
    if not model._custom_logger:
        # A model that is dropped, as by loading a new one each round, is superseded too.
        close = weakref.finalize(model, model.logger.close)
        close.atexit = False
        _closers[model] = model.logger, close


def _closing_superseded(set_up: Any) -> Any:
    @functools.wraps(set_up)
    def set_up_and_close(model: BaseAlgorithm, *args: Any, **kwargs: Any) -> Any:
        result = set_up(model, *args, **kwargs)
        close_superseded(model)
        return result

    return set_up_and_close


def close_superseded_everywhere() -> None:
    patches.keep(patches.replace(patches.Patch.LOGGERS, BaseAlgorithm, "_setup_learn", _closing_superseded))

"""The types of what proto/snapshot.h specifies, and readers of its fields."""

from typing import Any, TypedDict

import numpy as np

MOST_FRAMES = 1000
_ANY_SEED = np.random.SeedSequence(0)

# Named fields, as a plug-in takes and gives them.
Fields = dict[str, Any]
SavedEnv = TypedDict(
    "SavedEnv",
    {
        "state": Fields, "parameters": Fields, "pending": Fields, "kwargs": Fields, "stream": np.ndarray,
        "steps": np.ndarray, "return": np.ndarray, "flags": np.ndarray, "observation": bytes, "rewards": np.ndarray,
        "wrappers": list[Fields], "leaves": list[tuple[int, Any]], "spare": int, "edits": Any, "next_reset": Any,
        "physics": dict[str, Fields], "pickle": bytes, "lost": Fields,
        "unsaved": bool,  # never stored: it stands for an env that cannot be saved, while a restore may be undone
    },
    total=False,
)  # fmt: skip


class Content(TypedDict):
    id: str
    envs: list[SavedEnv]


def check_frames(count: Any) -> None:
    """Raises ValueError if a restore would have to simulate too many frames for one step."""
    if not np.max(count) <= MOST_FRAMES:
        raise ValueError(f"the saved env has {count} frames in a step, and a snapshot may have {MOST_FRAMES:,}")


def field(saved: Any, name: str, size: int, dtype: Any = np.float64) -> np.ndarray:
    """A saved field as a flat array. Raises ValueError if its size or dtype is wrong."""
    value = np.ravel(saved.get(name, ()))
    if value.size != size or value.dtype != dtype:
        raise ValueError(f"the saved {name!r} does not fit this env")
    return value


def words_of(generator: np.random.Generator) -> np.ndarray:
    """The "stream" of a generator over PCG64."""
    state = generator.bit_generator.state["state"]
    return np.array([*divmod(state["state"], 2**64), *divmod(state["inc"], 2**64)], np.uint64)


def set_words(generator: np.random.Generator, stream: np.ndarray) -> np.random.Generator:
    high, low, step_high, step_low = map(int, stream)
    if step_low % 2 == 0:
        raise ValueError("the saved 'stream' is not one of PCG64's")
    bits = generator.bit_generator
    bits.state = {**bits.state, "state": {"state": high << 64 | low, "inc": step_high << 64 | step_low}}
    return generator


def generator_from(stream: np.ndarray) -> np.random.Generator:
    return set_words(np.random.Generator(np.random.PCG64(_ANY_SEED)), stream)

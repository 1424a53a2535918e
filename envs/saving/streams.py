"""The random streams that a whole process shares."""

import random
import sys
from collections.abc import Container
from typing import Any

import numpy as np

# Functions such as np.random.normal() are methods of these generators.
SHARED = {"NumPy's stream": np.random.mtrand._rand, "Python's stream": random._inst}


def save() -> dict[str, Any]:
    saved = {"random": random.getstate(), "numpy": np.random.get_state(legacy=False)}
    if (torch := sys.modules.get("torch")) is not None:
        saved["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            saved["cuda"] = [state.numpy() for state in torch.cuda.get_rng_state_all()]
    return saved


def load(saved: dict[str, Any], wanted: Container[str] = ("random", "numpy", "torch")) -> None:
    if "random" in wanted:
        random.setstate(saved["random"])
    if "numpy" in wanted:
        np.random.set_state(saved["numpy"])
    if "torch" in wanted and "torch" in saved and (torch := sys.modules.get("torch")) is not None:
        torch.set_rng_state(torch.tensor(saved["torch"]))
        for device, state in zip(range(torch.cuda.device_count()), saved.get("cuda", ()), strict=False):
            torch.cuda.set_rng_state(torch.tensor(state), device)

"""Makes the unseeded global generators of forked workers independent. Seeded ones stay as they are.

The new state derives from the inherited one, so a run that has restored a saved state repeats itself.
Python's own `random` reseeds itself in every fork.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

# The system hardly ever gives a seed below this.
_DRAWN = 2**40


def _was_seeded(torch: Any) -> bool:
    """torch.manual_seed() also seeds CUDA, or notes that for later, and so shows even with a large seed."""
    seed, cuda = torch.initial_seed(), torch.cuda
    if cuda.default_generators:
        return seed < _DRAWN or cuda.default_generators[0].initial_seed() == seed
    return seed < _DRAWN or any(cuda._lazy_seed_tracker.get_calls())


def renew(salt: Sequence[int], even_if_seeded: bool) -> None:
    """Reseeds NumPy's and PyTorch's global generators if they are unseeded. `salt` differs for each worker.

    `even_if_seeded` is for a fork that stands in for a fresh interpreter, whose envs expect streams of their own.
    """
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    # np.random.seed() clears the seed sequence.
    seed = getattr(bits.seed_seq, "entropy", None)
    if isinstance(bits, np.random.MT19937) and (even_if_seeded or (isinstance(seed, int) and seed >= _DRAWN)):
        state = bits.state["state"]
        np.random.set_state(np.random.MT19937([*state["key"].tolist(), state["pos"], *salt]).state)  # type: ignore[arg-type]
    torch = sys.modules.get("torch")
    if torch is not None and (even_if_seeded or not _was_seeded(torch)):
        sequence = np.random.SeedSequence([torch.initial_seed(), *salt])
        torch.default_generator.manual_seed(int(sequence.generate_state(1, np.uint64)[0]) | _DRAWN)

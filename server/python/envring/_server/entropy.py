"""Makes the unseeded global generators of forked workers independent. Seeded ones stay as they are.

The new state derives from the inherited one, so a run that has restored a saved state repeats itself.
Python's own `random` reseeds itself in every fork.
"""

import sys
from collections.abc import Sequence

import numpy as np

# A seed from here up came from the system: no person picks one so large, and the system hardly ever gives less.
_DRAWN = 2**40


def renew(salt: Sequence[int]) -> None:
    """Reseeds NumPy's and PyTorch's global generators if they are unseeded. `salt` differs for each worker."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    # np.random.seed() clears the seed sequence.
    seed = getattr(bits.seed_seq, "entropy", None)
    if isinstance(bits, np.random.MT19937) and isinstance(seed, int) and seed >= _DRAWN:
        state = bits.state["state"]
        np.random.set_state(np.random.MT19937([*state["key"].tolist(), state["pos"], *salt]).state)  # type: ignore[arg-type]
    torch = sys.modules.get("torch")
    if torch is not None and torch.initial_seed() >= _DRAWN:
        sequence = np.random.SeedSequence([torch.initial_seed(), *salt])
        torch.default_generator.manual_seed(int(sequence.generate_state(1, np.uint64)[0]) | _DRAWN)

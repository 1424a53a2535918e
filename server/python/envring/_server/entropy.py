"""Makes the unseeded global generators of forked workers independent. Seeded ones stay as they are.

Python's own `random` reseeds itself in every fork.
"""

import copy
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

# The system hardly ever gives a seed below this.
_DRAWN = 2**40
# After this many draws in the trainer, NumPy's generator is left as it is, as in any fork.
_MOST_DRAWS = 2**21


def _was_seeded(torch: Any) -> bool:
    """torch.manual_seed() also seeds CUDA, or notes that for later, and so shows even with a large seed."""
    seed, cuda = torch.initial_seed(), torch.cuda
    if cuda.default_generators:
        return seed < _DRAWN or cuda.default_generators[0].initial_seed() == seed
    return seed < _DRAWN or any(cuda._lazy_seed_tracker.get_calls())


def _is_unseeded(bits: np.random.MT19937) -> bool:
    """Whether its state is one that the system's seed leads to. One that set_state() has restored is not."""
    seed = getattr(bits.seed_seq, "entropy", None)  # np.random.seed() clears the seed sequence
    if not isinstance(seed, int) or seed < _DRAWN:
        return False
    replay, key = np.random.MT19937(seed), bits.state["state"]["key"][1:]
    if np.array_equal(replay.state["state"]["key"][1:], key):
        return True
    ahead = copy.copy(bits).random_raw(2)
    for _ in range(_MOST_DRAWS // 2**16):
        drawn = replay.random_raw(2**16)
        if np.any((drawn[:-1] == ahead[0]) & (drawn[1:] == ahead[1])):
            return True
    return False


def renew(salt: Sequence[int], even_if_seeded: bool) -> None:
    """Reseeds NumPy's and PyTorch's global generators if they are unseeded. `salt` differs for each worker.

    `even_if_seeded` is for a fork that stands in for a fresh interpreter, whose envs expect streams of their own.
    """
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if isinstance(bits, np.random.MT19937) and (even_if_seeded or _is_unseeded(bits)):
        state = bits.state["state"]
        words = np.random.SeedSequence([*state["key"].tolist(), state["pos"], *salt]).generate_state(4)
        np.random.set_bit_generator(np.random.MT19937(int.from_bytes(words.tobytes(), "little")))  # type: ignore[attr-defined]
    torch = sys.modules.get("torch")
    if torch is not None and (even_if_seeded or not _was_seeded(torch)):
        sequence = np.random.SeedSequence([torch.initial_seed(), *salt])
        torch.default_generator.manual_seed(int(sequence.generate_state(1, np.uint64)[0]) | _DRAWN)

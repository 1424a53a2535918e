"""A table of functions, and the terms that they are proved to be."""

import math

import numpy as np
import pytest
from envring._envs.wrappers import formulas

SCALE = 3


@pytest.mark.parametrize(
    ("function", "terms"),
    [
        (lambda x: x * SCALE - 1.5, [("MULTIPLY", 3), ("SUBTRACT", 1.5)]),
        (lambda x: 2 + x / 4, [("DIVIDE", 4), ("ADD", 2)]),
        (lambda x: np.clip(x, -1, 2), [("AT_LEAST", -1), ("AT_MOST", 2)]),
        (lambda x: x * x, None),
        (lambda x: 1 / x, None),
        (lambda x: x if x > 0 else 0, None),
        (lambda x: x + np.random.random(), None),
        (lambda x: math.tanh(x), None),
        (np.sign, None),
    ],
)
def test_only_plain_sums_and_clips_are_proved(function, terms):
    proved = formulas.prove(function, [])
    assert (proved and [(formulas.Operation(kind).name, by) for kind, by in proved]) == terms

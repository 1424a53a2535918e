"""Plain data crosses with its types and all its bits."""

import os

import numpy as np
import pytest
from compare import assert_same
from envring._shared.foreign import wire
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

DTYPES = arrays.boolean_dtypes() | arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.unicode_string_dtypes()
KEYS = st.none() | st.booleans() | st.integers() | st.text(st.characters(exclude_categories=())) | st.binary()
LEAVES = (
    KEYS
    | st.floats()
    | st.just(1 - 2j)
    | arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, min_side=0)).map(np.transpose)
)
VALUES = st.recursive(
    LEAVES | DTYPES.flatmap(arrays.from_dtype) | st.sets(KEYS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS | st.tuples(KEYS), inner),
    max_leaves=12,
)


@pytest.fixture(scope="module")
def ends():
    (reading, writing), file = os.pipe(), os.memfd_create("arrays")
    yield wire.Sender(writing, file), wire.Receiver(reading, file)
    for fd in (reading, writing, file):
        os.close(fd)


@given(VALUES)
def test_a_value_crosses(ends, value):
    ends[0].send(ends[0].pack(value))
    assert_same(ends[1].receive(), value)


def test_what_cannot_is_named(ends):
    (circle := []).append(circle)
    for value, text in (
        ({"a": (1, np.array([print]))}, r"\['a'\]\[1\] is a NumPy"),
        (circle, "holds itself"),
        (np.ma.array([1]), "MaskedArray"),
    ):
        with pytest.raises(TypeError, match=text):
            ends[0].pack(value)


SMALL = arrays.arrays(st.sampled_from([np.int8, np.float32]), st.sampled_from([(), (2,), (300,)]))


@given(
    st.lists(st.tuples(SMALL | st.dictionaries(st.sampled_from("ab"), SMALL | KEYS), st.lists(SMALL), st.booleans()))
)
def test_so_do_steps_whose_forms_repeat_or_change(ends, steps):
    for first, rest, is_a_step in steps * 2:
        for _ in range(2):
            ends[0].send(ends[0].pack_step(first, rest) if is_a_step else ends[0].pack(("step", first, *rest)))
            assert_same(ends[1].receive(), ("step", first, *rest))

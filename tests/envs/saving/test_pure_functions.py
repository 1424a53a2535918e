"""Tables of inputs for the functions that saving is made of."""

import collections
import io
import pickle

import numpy as np
import pytest
from compare import assert_same
from envring._envs.saving import anchors, changes, format, graphs, object_kinds, pickles, plain


@pytest.mark.parametrize(
    "value",
    [None, True, -0.0, 2**70, "é", np.str_("a"), np.float32(1), (1, [2, {"a": {3}}]), collections.deque([1], 3), ...],
)
def test_plain_data_comes_back_with_its_types(value):
    back = plain.decode(plain.encode(value))
    assert (type(back), repr(back)) == (type(value), repr(value))


@pytest.mark.parametrize("value", [object(), [print], np.array([None]), [[[[[[[[[1]]]]]]]]]])
def test_other_data_is_not_plain(value):
    with pytest.raises(plain.NotPlain):
        plain.encode(value)


@pytest.mark.parametrize("seed", [0, 2**100])
def test_a_stream_is_its_four_words(seed):
    generator = np.random.default_rng(seed)
    assert_same(format.generator_from(format.words_of(generator)).random(3), generator.random(3))


class Holder:
    def __init__(self):
        self.number, self.array, self.items, self.large = 0.0, np.zeros(2), [1], np.zeros(changes.MOST_BYTES)


@pytest.mark.parametrize(
    ("change", "places"),
    [
        (lambda held: None, []),
        (lambda held: setattr(held, "number", 0.0), []),
        (lambda held: setattr(held, "number", -0.0), ["held number"]),
        (lambda held: setattr(held, "number", 0), ["held number"]),
        (lambda held: delattr(held, "number"), ["held number"]),
        (lambda held: setattr(held, "new", held.items), ["held new"]),
        (lambda held: held.array.fill(1), ["held.array "]),
        (lambda held: held.items.append(np.ones(2)), ["held.items "]),
        (lambda held: setattr(held, "large", held.large + 1), ["held large"]),
    ],
)
def test_a_change_is_found_at_its_place_and_made_again_elsewhere(change, places):
    first, second = Holder(), Holder()
    here, there = (changes.Changes(graphs.Graph({"held": one}, anchors.Rules(), {})) for one in (first, second))
    before = here.picture()
    change(first)
    found = here.since(before)
    assert [" ".join(place) for place in found] == places
    for made in found.values():
        there.apply(made)
    assert repr(vars(second)) == repr(vars(first))
    assert getattr(second, "new", second.items) is second.items


def test_a_set_that_was_stored_with_its_hash_table_opens():
    layout = ([8, 1], np.array([0, 1, -1, -1, -1, -1, -1, -1], np.int32), [8, 1], 0)

    class Old(pickle.Pickler):
        def persistent_id(self, obj):
            return ("set", *layout) if type(obj) is set else None

    Old(file := io.BytesIO()).dump([set()])
    assert pickles.Unpickler(io.BytesIO(file.getvalue()), None, {}, None).load() == [{1, 8}]
    object_kinds.KINDS["container"].load(anchor := {5}, {"layout": layout}, None)
    assert anchor == {1, 8}

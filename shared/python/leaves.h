// A leaf of a space, between its message and Python.
#pragma once

#include <memory>

#include "control_generated.h"
#include "shared/python/numpy_api.h"

namespace envring::python {

// From an envring._shared.spaces.Leaf.
std::unique_ptr<control::LeafT> leaf_from(nb::handle source);
// What envring._shared.spaces.space_from() takes.
nb::dict describe_leaf(const control::LeafT& leaf);

}  // namespace envring::python

#include "shared/python/leaves.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "proto/record.h"

namespace envring::python {

std::unique_ptr<control::LeafT> leaf_from(nb::handle source) {
  auto leaf = std::make_unique<control::LeafT>();
  leaf->name = nb::cast<std::string>(source.attr("name"));
  const nb::object dtype = source.attr("dtype");
  leaf->type =
      PyArray_DescrCheck(dtype.ptr()) ? type_of(reinterpret_cast<PyArray_Descr*>(dtype.ptr())) : 0;
  const auto shape = nb::cast<std::vector<uint64_t>>(source.attr("shape"));
  if (leaf->type == ENVRING_NO_TYPE || shape.size() >= kMaxDims) return leaf;
  leaf->kind = static_cast<control::SpaceKind>(nb::cast<int>(source.attr("kind")));
  leaf->shape = shape;
  leaf->low = nb::cast<std::vector<double>>(source.attr("low"));
  leaf->high = nb::cast<std::vector<double>>(source.attr("high"));
  return leaf;
}

nb::dict describe_leaf(const control::LeafT& leaf) {
  const nb::dict facts;
  facts["discrete"] = leaf.kind == control::SpaceKind::Discrete;
  facts["dtype"] = nb::handle(leaf.kind == control::SpaceKind::Other
                                  ? Py_None
                                  : reinterpret_cast<PyObject*>(dtype_of(leaf.type)));
  facts["shape"] = leaf.shape;
  facts["low"] = leaf.low;
  facts["high"] = leaf.high;
  return facts;
}

}  // namespace envring::python

// The arithmetic of SB3's VecNormalize and VecFrameStack, with NumPy's results in every bit.
//
// Each function declines what it cannot be sure of, and changes nothing then. SB3's own code takes
// over, with its own warnings and errors.
#pragma once

#include "shared/python/numpy_api.h"

namespace envring::python {

void bind_normalizing(nb::module_& module);
void bind_stacking(nb::module_& module);

// Null unless the object is exactly an ndarray with elements, in C order and native byte order.
inline PyArrayObject* as_plain_array(nb::handle object) {
  PyArrayObject* array = as_array(object.ptr());
  return array != nullptr && PyArray_ISCARRAY_RO(array) && PyArray_SIZE(array) > 0 ? array
                                                                                   : nullptr;
}

inline nb::object new_array_like(PyArrayObject* array, int type) {
  return checked(PyArray_SimpleNew(PyArray_NDIM(array), PyArray_DIMS(array), type));
}

}  // namespace envring::python

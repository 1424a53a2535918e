// Snapshots' bytes and their content as Python's objects, which Ray's pool and the serial classes
// take apart.
#pragma once

#include "shared/python/numpy_api.h"

namespace envring::python {

void bind_snapshots(nb::module_& module);

}  // namespace envring::python

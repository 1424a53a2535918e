// Converts between a snapshot's bytes and its content as Python objects, for Ray's pool and the
// serial classes.
#pragma once

#include "shared/python/numpy_api.h"

namespace envring::python {

void bind_snapshots(nb::module_& module);

}  // namespace envring::python

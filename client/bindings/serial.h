// What the serial classes do with infos and observations in each step, which costs more in Python
// than a native env.
#pragma once

#include "shared/python/numpy_api.h"

namespace envring::python {

void bind_serial(nb::module_& module);

}  // namespace envring::python

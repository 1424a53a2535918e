// The foreign function through which a compiled JAX program reaches a pool: envring._client.Port.
#pragma once

#include "shared/python/numpy_api.h"

namespace envring::python {

void bind_port(nb::module_& module);

}  // namespace envring::python

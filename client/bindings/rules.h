// The rules for actions and for recovery, which a pool on Ray shares with a session.
#pragma once

#include "client/src/session/action_rules.h"
#include "shared/python/numpy_api.h"

namespace envring::python {

// Null unless `actions` is an array of `count` rows that the envs take as it is.
PyArrayObject* as_rows(const client::ActionRules& rules, nb::handle actions, size_t count);

void bind_rules(nb::module_& module);

}  // namespace envring::python

// The request for a pool of one env id, which is the same from C++, Python and a config file.
#pragma once

#include <string>

#include "control_generated.h"
#include "shared/values/value.h"

namespace envring {

// Whether the id is the path of a plug-in: "lib.so" or "lib.so:name".
bool is_plugin_path(const std::string& id);

// A text that is blind to the order of a dict and to the types of numbers and sequences, which
// differ by language.
std::string canonical(const Value& value);

// A list of `shared` with each of the dicts in `own` laid over it. Throws std::invalid_argument.
Value kwargs_for_each(const Value& shared, const std::vector<Value>& own, uint32_t num_envs);

// Sets `settings` from `what` and the request's other fields. Equal settings give equal texts.
void set_settings(control::CreateT& request, const std::string& what);

// Sets the label, the recipe and the settings. `kwargs` is a dict, or a list with one for each env.
void set_recipe(control::CreateT& request, const std::string& id, const Value& kwargs);

}  // namespace envring

// Finds the plug-in behind an env id, and checks what it says about itself.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "envring/env.h"

namespace envring::control {
struct SpacesT;
}

namespace envring::worker {

class NoSuchEnv : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// `id` is a built-in env's, or the path of a shared library, which may end in ":name". The library
// stays loaded. Throws std::invalid_argument.
envring_plugin load_plugin(const std::string& id);

// Throws std::invalid_argument if a space is not one that the ABI allows.
std::unique_ptr<control::SpacesT> spaces_of(const envring_spec& spec);

}  // namespace envring::worker

// Finds the plug-in behind an env id, and checks what it says about itself.
#pragma once

#include <memory>
#include <stdexcept>
#include <string>

#include "envring/env.h"

namespace envring::control {
struct SpacesT;
}

namespace envring {

class NoSuchEnv : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

// The ABI's table, and what only the built-in envs have.
struct Plugin : envring_plugin {
  // Gives one env other kwargs, with the same spaces. A reset or a load follows.
  void (*rebuild)(void* batch, uint32_t env, const envring_fields* kwargs) = nullptr;
  // The address of the env's state in its simulator's own form, or null if it has none.
  const void* (*simulator)(void* batch, uint32_t env) = nullptr;
};

// `id` is a built-in env's, or the path of a shared library, which may end in ":name". The library
// stays loaded. Throws std::invalid_argument.
Plugin load_plugin(const std::string& id);

// Throws std::invalid_argument if a space is not one that the ABI allows.
std::unique_ptr<control::SpacesT> spaces_of(const envring_spec& spec);

}  // namespace envring

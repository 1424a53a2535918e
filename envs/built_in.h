// The built-in envs, which are plug-ins too. Each env's file registers it.
#pragma once

#include <utility>

#include "envring/env.hpp"
#include "shared/plugin.h"

namespace envring::envs {

class BuiltIn {
 public:
  template <class Env>
  static const envring_plugin* plugin_of() {
    using Batch = env::internal::Batch<Env>;
    static const Plugin plugin{Batch::table(), Batch::rebuild,
                               [](void* batch, uint32_t env) -> const void* {
                                 if constexpr (requires { &Env::simulator; })
                                   return Batch::at(batch, env).simulator();
                                 return nullptr;
                               }};
    return &plugin;
  }

  BuiltIn(const char* env_id, const envring_plugin* (*get)()) noexcept
      : id(env_id), plugin(get), next(std::exchange(last, this)) {}

  static inline const BuiltIn* last = nullptr;
  const char* const id;
  const envring_plugin* (*const plugin)();
  const BuiltIn* const next;
};

// Registers the class Name as the env "Name-vVERSION".
#define ENVRING_BUILT_IN(Name, version) \
  const BuiltIn k##Name##BuiltIn(#Name "-v" #version, BuiltIn::plugin_of<Name>)

}  // namespace envring::envs

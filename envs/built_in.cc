#include "envs/built_in.h"

#include <string>
#include <string_view>

using envring::envs::BuiltIn;

extern "C" const envring_plugin* envring_get_plugin(const char* name) {
  for (const BuiltIn* env = BuiltIn::last; env != nullptr; env = env->next) {
    if (std::string_view(name) == env->id) return env->plugin();
  }
  return nullptr;
}

// The ids, each followed by a space.
extern "C" __attribute__((visibility("default"))) const char* envring_built_in_ids() {
  static const std::string ids = [] {
    std::string all;
    for (const BuiltIn* env = BuiltIn::last; env != nullptr; env = env->next)
      (all += env->id) += ' ';
    return all;
  }();
  return ids.c_str();
}

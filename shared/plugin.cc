#include "shared/plugin.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "control_generated.h"
#include "proto/record.h"
#include "shared/system/process.h"
#include "shared/values/recipe.h"

namespace envring {
namespace {

constexpr const char* kBuiltInLibrary = "libenvring_envs.so";

std::unique_ptr<control::LeafT> leaf_of(const envring_space& space, const std::string& which) {
  auto leaf = std::make_unique<control::LeafT>();
  if (space.choices != 0) {
    leaf->kind = control::SpaceKind::Discrete;
    leaf->type = ENVRING_INT64;
    leaf->low = {0};
    leaf->high = {space.choices - 1.0};
    return leaf;
  }
  const bool is_real = space.type == ENVRING_FLOAT32 || space.type == ENVRING_FLOAT64;
  if (space.type > ENVRING_FLOAT64 || size_of_type(space.type) == 0 ||
      space.ndim > ENVRING_MAX_DIMS || (which == "action" && !is_real)) {
    throw std::invalid_argument("the plug-in's " + which + " space has type " +
                                std::to_string(space.type) + " and " + std::to_string(space.ndim) +
                                " dimensions, which <envring/env.h> does not allow");
  }
  leaf->kind = control::SpaceKind::Box;
  leaf->type = space.type;
  leaf->shape.assign(space.shape, space.shape + space.ndim);
  size_t elements = 1;
  for (const uint64_t length : leaf->shape) elements *= length;
  if (space.low != nullptr) leaf->low.assign(space.low, space.low + elements);
  if (space.high != nullptr) leaf->high.assign(space.high, space.high + elements);
  for (size_t i = 0; i < std::min(leaf->low.size(), leaf->high.size()); ++i) {
    if (leaf->low[i] <= leaf->high[i]) continue;
    throw std::invalid_argument("in the plug-in's " + which + " space, element " +
                                std::to_string(i) + " has its low bound above its high one");
  }
  return leaf;
}

}  // namespace

Plugin load_plugin(const std::string& id) {
  const bool built_in = !is_plugin_path(id);
  const size_t colon = built_in ? std::string::npos : id.find(':', id.rfind(".so"));
  const std::string path = built_in ? beside_this_program(kBuiltInLibrary) : id.substr(0, colon);
  std::string name = built_in ? id : "";
  if (colon != std::string::npos) name = id.substr(colon + 1);

  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw std::invalid_argument(std::string("the plug-in cannot be loaded: ") + dlerror());
  }
  auto* entry =
      reinterpret_cast<decltype(&envring_get_plugin)>(dlsym(library, "envring_get_plugin"));
  if (entry == nullptr) {
    throw std::invalid_argument(path +
                                " lacks the symbol envring_get_plugin. Add "
                                "ENVRING_PLUGIN(YourEnv) from <envring/env.hpp> to its source.");
  }
  const envring_plugin* theirs = entry(name.c_str());
  if (theirs == nullptr && built_in)
    throw NoSuchEnv("there is no native env called '" + id +
                    "'. Any other needs the Python backend.");
  if (theirs == nullptr) throw std::invalid_argument(path + " has no env called '" + name + "'");
  if (theirs->abi_version != ENVRING_ABI_VERSION) {
    throw std::invalid_argument(path + " was built for ABI version " +
                                std::to_string(theirs->abi_version) + ", and this envring has " +
                                std::to_string(ENVRING_ABI_VERSION) +
                                ". Rebuild it against this envring's <envring/env.h>.");
  }

  if (dlsym(library, "envring_built_in_ids") != nullptr) return *static_cast<const Plugin*>(theirs);
  envring_plugin plugin{};
  std::memcpy(&plugin, theirs, std::min<size_t>(theirs->size, sizeof plugin));
  if (plugin.create == nullptr || plugin.destroy == nullptr || plugin.reset == nullptr ||
      plugin.step == nullptr) {
    throw std::invalid_argument(path + " must fill in size, create, destroy, reset and step");
  }
  return {plugin};
}

std::unique_ptr<control::SpacesT> spaces_of(const envring_spec& spec) {
  auto spaces = std::make_unique<control::SpacesT>();
  spaces->observation.push_back(leaf_of(spec.observation, "observation"));
  spaces->action = leaf_of(spec.action, "action");
  return spaces;
}

}  // namespace envring

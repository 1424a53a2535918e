// The owner of an mjModel, which all envs with that model share.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "envring/env.hpp"
#include "envs/families/mujoco/library.h"
#include "envs/families/mujoco/offsets.h"

namespace envring::envs {

class Model {
 public:
  // The model that the kwargs lend, or else that of "xml_file".
  static std::shared_ptr<const Model> get(const env::Fields& kwargs, const char* default_file);

  // Takes ownership of `raw`, and frees it with `release`, or else with MuJoCo's function.
  Model(const Library& mujoco, void* raw, const Offsets& places, void (*release)(void*) = nullptr)
      : library(mujoco), offsets(places), raw_(raw, release ? release : mujoco.delete_model) {}

  // What a trainer may change between episodes.
  struct Physics {
    std::vector<double> mass, inertia, friction, gravity;
    bool operator==(const Physics&) const = default;
  };
  Physics physics() const;
  // A copy with these values. It overwrites `scratch`, an mjData of this model.
  std::shared_ptr<const Model> with(const Physics& values, void* scratch) const;

  void* raw() const { return raw_.get(); }

#define ENVRING_ARRAY(name, ...) \
  std::span<double> name() const { return offsets.name.behind(raw()); }
  ENVRING_MJ_MODEL(ENVRING_ARRAY)
#undef ENVRING_ARRAY
  std::span<double> gravity() const { return offsets.gravity.within(raw()); }
  double timestep() const { return offsets.timestep.within(raw())[0]; }

  const Library& library;
  const Offsets offsets;
  std::optional<uint32_t> checksum;  // as in proto/snapshot.h. A changed model has none.

 private:
  std::unique_ptr<void, void (*)(void*)> raw_;
};

}  // namespace envring::envs

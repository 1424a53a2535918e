// A MiniGrid level as its attributes show it, and what its agent sees.
#pragma once

#include <optional>

#include "envs/stack/layer.h"

namespace envring::stack::minigrid {

// The agent on its grid.
struct Scene {
  // Empty, with no code run, if an attribute is not of the usual kind.
  static std::optional<Scene> of(const Attributes& level, nb::handle grid_class);
  // Null outside the grid.
  nb::object at(int64_t column, int64_t row) const;

  nb::object cells;
  int64_t width, height, x, y;
  size_t direction;
};

// MiniGridEnv.gen_obs(). `indices` is OBJECT_TO_IDX. Empty, with no code run, to leave it to
// Python.
nb::object observe(nb::handle object, const Attributes& level, const Scene& scene,
                   nb::handle wall_class, nb::handle indices);

}  // namespace envring::stack::minigrid

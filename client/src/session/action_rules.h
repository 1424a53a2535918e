// Which actions a pool takes as rows. Every trainer's actions are checked here before any env
// moves.
#pragma once

#include <cstdint>
#include <span>

#include "control_generated.h"

namespace envring::client {

class ActionRules {
 public:
  // A Python env decides for itself about a choice that is out of range. A native env relies on us.
  ActionRules(const control::LeafT& space, bool native);

  const std::vector<uint64_t>& shape() const { return shape_; }
  // Whether rows of this element type reach the envs as they are.
  bool takes(uint8_t type) const;
  // Whether rows of a type that it takes hold no choice that a native env lacks.
  bool are_in_range(const void* rows, size_t count) const;
  // `rows` has an action for each of `envs`. Throws std::invalid_argument if a native env cannot
  // take its action.
  void check(uint8_t type, const void* rows, std::span<const uint32_t> envs) const;

 private:
  bool native_;
  uint8_t type_;
  std::vector<uint64_t> shape_;
  int64_t last_choice_;  // for a native Discrete space, and else negative
};

}  // namespace envring::client

#include "client/src/session/action_rules.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "envring/env.h"

namespace envring::client {

ActionRules::ActionRules(const control::LeafT& space, bool native)
    : native_(native),
      type_(space.kind == control::SpaceKind::Other ? 0 : space.type),
      shape_(space.shape),
      last_choice_(native && space.kind == control::SpaceKind::Discrete
                       ? static_cast<int64_t>(space.high.at(0))
                       : -1) {}

bool ActionRules::takes(uint8_t type) const {
  if (type_ == ENVRING_NO_TYPE || type == ENVRING_NO_TYPE) return false;
  if (!native_) return true;
  return last_choice_ >= 0 ? type == ENVRING_INT64 : type > ENVRING_FLOAT16;
}

bool ActionRules::are_in_range(const void* rows, size_t count) const {
  if (last_choice_ < 0) return true;
  const auto last = static_cast<uint64_t>(last_choice_);
  uint64_t outside = 0;  // with no branch, so that it is vectorised
  for (const int64_t choice : std::span(static_cast<const int64_t*>(rows), count))
    outside |= static_cast<uint64_t>(choice) | (last - choice);
  return outside >> 63 == 0;
}

void ActionRules::check(uint8_t type, const void* rows, std::span<const uint32_t> envs) const {
  if (native_ && !takes(type)) {
    throw std::invalid_argument(last_choice_ >= 0
                                    ? "the actions of a Discrete space must be integers"
                                    : "the actions of a Box must be float32 or float64");
  }
  if (are_in_range(rows, envs.size())) return;
  const std::span choices(static_cast<const int64_t*>(rows), envs.size());
  const auto last = static_cast<uint64_t>(last_choice_);
  const auto bad = std::ranges::find_if(choices, [&](uint64_t choice) { return choice > last; });
  throw std::invalid_argument("the action of env " + std::to_string(envs[bad - choices.begin()]) +
                              " is " + std::to_string(*bad) + ", and its space is Discrete(" +
                              std::to_string(last + 1) + ")");
}

}  // namespace envring::client

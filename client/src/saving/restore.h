// Puts a snapshot's content into envs if it fits them, and otherwise leaves them as they were.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "shared/values/value.h"

namespace envring::client {

// The envs of a pool, or those of a serial class. Both functions take all envs.
struct RestoreTarget {
  std::function<Value()> save;  // returns the envs' state, as the content in proto/snapshot.h
  std::function<void(const Value& content)> load;
  bool resets_in_the_same_step = false;
};

// Loads `content` and returns warnings. Throws std::invalid_argument, or what the target throws.
std::vector<std::string> restore_into(const RestoreTarget& target, const Value& content);

}  // namespace envring::client

// The benchmark's limit for a native env: its own work on one thread, with no hand-off.
#pragma once

#include <cstdint>
#include <string>

#include "shared/value.h"

namespace envring::worker {

// For each number of seconds on standard input, steps for that long and prints the steps/s.
void run_bare_loop(const std::string& id, const Value& kwargs, uint32_t num_envs);

}  // namespace envring::worker

// The benchmark's limit for a native env: its own work on one thread, with no hand-off.
#pragma once

#include <cstdint>
#include <string>

namespace envring::worker {

double bare_steps_per_second(const std::string& id, uint32_t num_envs, double seconds);

}  // namespace envring::worker

// Reads and changes the state of envs whose layers are all native, between steps.
//
// The envs concerned must have no step pending. Bad input throws std::invalid_argument, and then
// no env has changed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/src/session.h"

namespace envring::client {

std::string take_snapshot(Session& session);
void restore_snapshot(Session& session, std::string_view bytes);

// A dict for each of `envs`.
std::vector<Value> get_parameters(Session& session, std::span<const uint32_t> envs);
// Only throws what set_parameters() would.
void check_parameters(Session& session, std::span<const uint32_t> envs,
                      const std::vector<Value>& values);
// They take effect at each env's next reset.
void set_parameters(Session& session, std::span<const uint32_t> envs,
                    const std::vector<Value>& values);

}  // namespace envring::client

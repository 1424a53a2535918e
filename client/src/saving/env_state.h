// Reads and changes the state and the parameters of envs, between steps.
//
// The envs concerned must have no step pending. Bad input throws std::invalid_argument, and then
// no env has changed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "client/src/session/session.h"

namespace envring::client {

// The content of a snapshot. With `only_to_undo`, the envs need not have been reset, and one that
// cannot be saved gives a dict whose loading does nothing.
Value save_envs(Session& session, bool only_to_undo);
// The same as a whole snapshot. It is written an env at a time, since as a Value it takes several
// times the memory.
std::string take_snapshot(Session& session);
void load_envs(Session& session, const Value& content);

// A dict of parameters for each of `envs`.
std::vector<Value> get_parameters(Session& session, std::span<const uint32_t> envs);
// Throws what set_parameters() would, and changes nothing.
void check_parameters(Session& session, std::span<const uint32_t> envs,
                      const std::vector<Value>& values);
// The values take effect at each env's next reset.
void set_parameters(Session& session, std::span<const uint32_t> envs,
                    const std::vector<Value>& values);

}  // namespace envring::client

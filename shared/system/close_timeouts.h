// How long envs get to close. A trainer's close() waits for as long as they need, since they may be
// writing data. Only a wait that nobody watches has a limit.
#pragma once

#include <optional>

#include "shared/system/clock.h"

namespace envring {

// A wait for an env says which env that is, once it has lasted this long.
inline constexpr Nanos kLongWait = 10 * kSecond;
// A worker that is still in a command this long after it was told to end is interrupted.
inline constexpr Nanos kInterruptAfter = kSecond;
// The name that a template takes while it waits for programs that closed envs have left running.
inline constexpr const char* kLingeringName = "envring-linger";

// ENVRING_CLOSE_TIMEOUT, if it is set. Throws std::invalid_argument if it is not a time.
std::optional<Nanos> close_timeout();

// The limit of a wait that nobody watches, as after the trainer's death.
Nanos unattended_grace(std::optional<Nanos> timeout = close_timeout());

}  // namespace envring

// The signals that the server has a template send to a worker.
#pragma once

#include <csignal>

namespace envring {

// The worker writes its stack to its file of last words, and carries on.
inline constexpr int kTraceSignal = SIGUSR2;
// A Python worker leaves the env's call with KeyboardInterrupt, so that it can close its envs.
inline constexpr int kInterruptSignal = SIGINT;

}  // namespace envring

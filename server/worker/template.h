// A template: the parent of a pool's workers. It starts, signals, reaps and measures them as the
// server asks, and ends them all when its socket closes.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shared/system/fd.h"

namespace envring::worker {

struct TemplateOptions {
  std::vector<std::string> native_command;
  // Forks for a Python worker, in which run_template() then returns. It gets the Spawn's `id`,
  // `first_env` and `preload`.
  std::function<pid_t(uint32_t, uint32_t, const std::vector<std::string>&)> fork_python;
  // Whether to end a Python worker that can never wake. See server/worker/deadlocks.h.
  bool ends_deadlocks = false;
};

// A worker that is a program of its own inherits these, in this order.
struct WorkerFds {
  Fd control;
  Fd last_words;  // where it writes its stack if it crashes, or when it gets kTraceSignal
};

// Returns nothing in the template, once all its descendants are gone. A worker must call shield().
std::optional<WorkerFds> run_template(Fd socket, const TemplateOptions& options);

}  // namespace envring::worker

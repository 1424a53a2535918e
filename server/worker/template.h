// A template: the parent of a pool's workers. It starts, signals, reaps and measures them as the
// server asks, and ends them all when its socket closes.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shared/fd.h"

namespace envring::worker {

struct TemplateOptions {
  std::vector<std::string> native_command;
  // If this is empty, a Python worker is a plain fork and run_template() returns in it.
  std::vector<std::string> python_command;
  // One more descriptor for that command to inherit, or -1.
  int python_fd = -1;
  // Imports the module, if it is given one, and forks.
  std::function<pid_t(const std::string&)> fork_python;
};

// A worker that is a program of its own inherits these, in this order.
struct WorkerFds {
  Fd control;
  Fd last_words;  // where it writes its stack if it crashes, or when it gets kTraceSignal
};

// Returns nothing in the template, once all its descendants are gone.
std::optional<WorkerFds> run_template(Fd socket, const TemplateOptions& options);

}  // namespace envring::worker

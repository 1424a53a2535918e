// Finds the env that has been in one step, reset or timed call for too long.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/src/session/exchange.h"

namespace envring::client {

// It times each env on its own, so envs that share a worker do not add up. Time during which the
// job is suspended, or the env is at a debugger's prompt, does not count.
class Watchdog {
 public:
  struct Stuck {
    size_t worker;
    uint32_t begin;
    uint32_t end;
    Nanos limit;          // the time limit that the env has passed
    bool frozen = false;  // the worker has not even begun the command
  };

  // `timeout` is for steps and resets, and `patience` for timed calls and for builds in a reset.
  Watchdog(const Batch& batch, Nanos timeout, Nanos patience);

  // How often to check().
  Nanos period() const { return period_; }
  // Reports a stuck env once for each timeout that passes.
  std::optional<Stuck> check(const Exchange& exchange);
  // Starts the worker's clocks again.
  void forget(size_t worker);

 private:
  struct Progress {
    uint64_t working = 0;
    uint64_t positions = 0;
    uint32_t building = 0;
    Nanos since = kNever;
  };

  const Batch& batch_;
  Nanos timeout_;
  Nanos patience_;
  Nanos period_;
  RunningClock clock_{2 * period_};
  std::vector<std::vector<Progress>> lanes_;
};

}  // namespace envring::client

// Keeps the trainer's idle OpenMP threads from spinning on the workers' cores during a rollout.
//
// GNU OpenMP, which PyTorch uses, lets a thread spin for milliseconds after each parallel region,
// and reads its settings only when it is loaded. But its manual (GOMP_SPINCOUNT) says that threads
// spin just 100 times while there are more of them than CPUs. So the brake is a second team of
// threads, which sleeps. The trainer's own team keeps its size, and so its results.
#pragma once

#include <cstddef>
#include <memory>

#include "shared/system/clock.h"

namespace envring::client {

// Tells rollouts from learning, which is about a tenth slower under the brake. Steps at an even,
// quick pace earn credit, and long pauses spend it.
class RolloutCredit {
 public:
  // Takes a step's time and the pause before it. Returns for how long from now the trainer counts
  // as being in a rollout, which may be zero.
  Nanos on_step(Nanos pause, Nanos step);

 private:
  Nanos last_pause_ = 0;
  Nanos credit_ = 0;
  bool in_rollout_ = false;
};

class OpenMpBrake {
 public:
  OpenMpBrake();
  ~OpenMpBrake();

  // Holds the brake until `until`, if the trainer's team and `lanes` do not fit on `cores`
  // together.
  void hold(Nanos time, Nanos until, size_t lanes, size_t cores);
  void release();
  // Drops the team without joining it, in a forked child, which does not have its threads.
  void forget();

 private:
  struct Team;

  std::unique_ptr<Team> team_;
  Nanos next_try_ = 0;
};

}  // namespace envring::client

// Counts a lane's time in steps, and how much of a step it waited for a core, in the segment.
#pragma once

#include "shared/batch.h"
#include "shared/fd.h"

namespace envring::worker {

// For the thread that makes it.
class LaneMeter {
 public:
  LaneMeter(const Batch& batch, LaneBlock& block);

  // Around each claim of steps.
  void on_start(Nanos time);
  void on_end(Nanos start, Nanos time);

 private:
  // How long the thread has waited for a core since the last call, or zero if Linux does not say.
  Nanos new_run_delay();

  const Batch& batch_;
  LaneBlock& block_;
  Fd schedstat_;
  Nanos run_delay_ = 0;
  Nanos ended_at_ = now();
  Nanos busy_since_pause_ = 0;
};

}  // namespace envring::worker

// Counts a lane's time in steps, and how much of a step it waited for a core, in the segment.
#pragma once

#include "shared/data_plane/batch.h"
#include "shared/system/fd.h"

namespace envring::worker {

// A LaneMeter measures the thread that makes it.
class LaneMeter {
 public:
  LaneMeter(const Batch& batch, LaneBlock& block);

  // Call on_start() and on_end() around each claim of steps.
  void on_start(Nanos time);
  void on_end(Nanos start, Nanos time);

 private:
  struct ThreadTimes {
    Nanos running = 0;
    Nanos without_core = 0;  // zero if Linux does not say
  };
  // The thread's times since the last lap().
  ThreadTimes lap();

  const Batch& batch_;
  LaneBlock& block_;
  Fd schedstat_;
  ThreadTimes totals_;
  Nanos ended_at_ = now();
  Nanos busy_since_pause_ = 0;
};

}  // namespace envring::worker

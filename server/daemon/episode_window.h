// A pool's recent episodes, from the sums that its lanes keep.
#pragma once

#include <cstdint>
#include <deque>

#include "shared/data_plane/batch.h"
#include "shared/values/value.h"

namespace envring::server {

class EpisodeWindow {
 public:
  explicit EpisodeWindow(const Batch& batch) : batch_(batch) {}

  void sample();
  // Adds their count, and the means of the fewest last samples that hold 100 episodes.
  void report(Value& stats) const;

 private:
  struct Sums {
    uint64_t episodes = 0;
    uint64_t steps = 0;
    double returns = 0;
  };
  Sums read() const;

  const Batch& batch_;
  std::deque<Sums> samples_{1};  // each has more episodes than the one before
};

}  // namespace envring::server

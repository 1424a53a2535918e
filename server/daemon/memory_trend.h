// Tells a steady leak from a warm-up, in constant memory.
#pragma once

#include <array>
#include <cstdint>
#include <deque>

#include "shared/system/clock.h"

namespace envring::server {

// Keeps the last few samples at several strides, so that it sees a fast leak within seconds and a
// slow one within hours.
class MemoryTrend {
 public:
  void add(Nanos time, uint64_t bytes);

  // The rate of growth over the last 15 seconds or so.
  double bytes_per_second() const;
  // The rate at the shortest stride at which memory has grown steadily, or zero.
  double steady_growth() const;

 private:
  struct Sample {
    Nanos time;
    uint64_t bytes;
  };
  using Level = std::deque<Sample>;
  static double rate(const Level& level);

  std::array<Level, 7> levels_;  // level k holds every 4^k-th sample
  uint64_t samples_ = 0;
};

}  // namespace envring::server

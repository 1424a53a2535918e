#include "server/daemon/memory_trend.h"

namespace envring::server {
namespace {

constexpr size_t kIntervals = 8;
constexpr uint64_t kWorthAWarning = 32U << 20;

}  // namespace

void MemoryTrend::add(Nanos time, uint64_t bytes) {
  uint64_t stride = 1;
  for (Level& level : levels_) {
    if (samples_ % stride == 0) level.push_back({time, bytes});
    if (level.size() > kIntervals + 1) level.pop_front();
    stride *= 4;
  }
  ++samples_;
}

double MemoryTrend::rate(const Level& level) {
  if (level.size() < 2 || level.back().time == level.front().time) return 0;
  return (static_cast<double>(level.back().bytes) - static_cast<double>(level.front().bytes)) /
         to_seconds(level.back().time - level.front().time);
}

double MemoryTrend::bytes_per_second() const {
  return rate(levels_[levels_[1].size() > 2 ? 1 : 0]);
}

double MemoryTrend::steady_growth() const {
  for (const Level& level : levels_) {
    if (level.size() <= kIntervals || level.back().bytes < level.front().bytes + kWorthAWarning)
      continue;
    // Nearly every interval must carry some of the growth, so that one large allocation is no leak.
    const uint64_t share = (level.back().bytes - level.front().bytes) / (4 * kIntervals);
    size_t rising = 0;
    for (size_t i = 1; i < level.size(); ++i) rising += level[i].bytes > level[i - 1].bytes + share;
    if (rising + 1 >= kIntervals) return rate(level);
  }
  return 0;
}

}  // namespace envring::server

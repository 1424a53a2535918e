#include "server/worker/lane_meter.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "shared/data_plane/doorbell.h"

namespace envring::worker {
namespace {

// Asking the kernel for a thread's times takes a microsecond or two, so we ask only around work
// that hides that. A claim that is shorter than kLongClaim has not lost its core for long.
constexpr Nanos kLongClaim = 250 * kMicrosecond;
constexpr Nanos kHeavyWork = 100 * kMicrosecond;

}  // namespace

LaneMeter::LaneMeter(const Batch& batch, LaneBlock& block)
    : batch_(batch),
      block_(block),
      schedstat_(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)) {
  lap();
}

void LaneMeter::on_start(Nanos time) {
  if (time - ended_at_ < kNoticeableWait) return;
  add_to(block_.late_ns, Doorbell(batch_.header->commands).lateness(ended_at_, time));
  // Time spent waiting for a core during the pause is no part of this step.
  if (std::exchange(busy_since_pause_, 0) > kHeavyWork) lap();
}

void LaneMeter::on_end(Nanos start, Nanos time) {
  const Nanos elapsed = time - start;
  add_to(block_.busy_ns, elapsed);
  if (elapsed > kLongClaim) {
    const auto [running, without_core] = lap();
    add_to(block_.preempted_ns, std::min(without_core, elapsed));
    add_to(block_.asleep_ns, std::max<Nanos>(elapsed - without_core - running, 0));
  }
  busy_since_pause_ += elapsed;
  ended_at_ = time;
}

LaneMeter::ThreadTimes LaneMeter::lap() {
  const ThreadTimes before = totals_;
  totals_.running = now(CLOCK_THREAD_CPUTIME_ID);
  // The file holds the time on a core as of the last tick, and then the time spent waiting for one.
  std::array<char, 80> text{};
  if (pread(schedstat_.get(), text.data(), text.size() - 1, 0) > 0) {
    char* second = nullptr;
    std::strtoll(text.data(), &second, 10);
    totals_.without_core = std::strtoll(second, nullptr, 10);
  }
  return {totals_.running - before.running, totals_.without_core - before.without_core};
}

}  // namespace envring::worker

#include "server/worker/lane_meter.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "shared/doorbell.h"

namespace envring::worker {
namespace {

// Asking the kernel takes a microsecond or two, so it is asked only around work that hides that. A
// claim that is shorter than kLongClaim has not lost its core for long.
constexpr Nanos kLongClaim = 250 * kMicrosecond;
constexpr Nanos kHeavyWork = 100 * kMicrosecond;

}  // namespace

LaneMeter::LaneMeter(const Batch& batch, LaneBlock& block)
    : batch_(batch),
      block_(block),
      schedstat_(open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)) {
  new_run_delay();
}

void LaneMeter::on_start(Nanos time) {
  if (time - ended_at_ < kNoticeableWait) return;
  add_to(block_.late_ns, Doorbell(batch_.header->commands).lateness(ended_at_, time));
  // What it waited for a core during the pause is no part of this step.
  if (std::exchange(busy_since_pause_, 0) > kHeavyWork) new_run_delay();
}

void LaneMeter::on_end(Nanos start, Nanos time) {
  const Nanos elapsed = time - start;
  add_to(block_.busy_ns, elapsed);
  if (elapsed > kLongClaim) add_to(block_.preempted_ns, std::min(new_run_delay(), elapsed));
  busy_since_pause_ += elapsed;
  ended_at_ = time;
}

Nanos LaneMeter::new_run_delay() {
  // The file holds the time on a core, the time spent waiting for one, and the number of slices.
  std::array<char, 80> text{};
  if (pread(schedstat_.get(), text.data(), text.size() - 1, 0) <= 0) return 0;
  char* second = nullptr;
  std::strtoll(text.data(), &second, 10);
  const Nanos before = std::exchange(run_delay_, std::strtoll(second, nullptr, 10));
  return std::max<Nanos>(run_delay_ - before, 0);
}

}  // namespace envring::worker

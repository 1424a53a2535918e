#include "client/src/recovery/watchdog.h"

#include <algorithm>

#include "client/src/control/connection.h"

namespace envring::client {

Watchdog::Watchdog(const Batch& batch, Nanos timeout, Nanos patience)
    : batch_(batch), timeout_(timeout), patience_(patience), period_(std::min(kTick, timeout / 4)) {
  for (const WorkerView& worker : batch.workers) lanes_.emplace_back(worker.lanes.size());
}

std::optional<Watchdog::Stuck> Watchdog::check(const Exchange& exchange) {
  const Nanos time = clock_.read();
  for (size_t index = 0; index < lanes_.size(); ++index) {
    const WorkerView& worker = batch_.workers[index];
    std::optional<Stuck> stuck;
    // A worker that takes no command at all, such as a stopped one, is stuck too.
    bool frozen = true;
    const bool timed = exchange.in_flight(index) > 0 && worker.block->debugging.load() == 0;
    for (size_t lane = 0; lane < worker.lanes.size(); ++lane) {
      const LaneBlock& block = *worker.lanes[lane].block;
      const Progress seen{block.working.load(), block.completions.tail.load(),
                          worker.block->building.load(), timed ? time : kNever};
      Progress& known = lanes_[index][lane];
      if (seen.working != known.working || seen.positions != known.positions ||
          seen.building != known.building || seen.since == kNever || known.since == kNever) {
        known = seen;
      }
      const Entry entry = Entry::unpack(known.working);
      const OpTraits::Limit kind = traits_of(entry.op).limit;
      const bool is_patient = kind == OpTraits::Limit::kPatience || known.building % 2 != 0;
      const Nanos limit = is_patient ? patience_ : timeout_;
      const bool late = time - known.since > limit;
      frozen = frozen && late && known.working == 0;
      if (late && worker.holds(entry) && kind != OpTraits::Limit::kNone) {
        stuck = {index, entry.begin, entry.end(), limit};
      }
    }
    if (frozen) stuck = {index, worker.begin, worker.end, timeout_, true};
    if (!stuck) continue;
    forget(index);
    return stuck;
  }
  return std::nullopt;
}

void Watchdog::forget(size_t worker) { std::ranges::fill(lanes_[worker], Progress{}); }

}  // namespace envring::client

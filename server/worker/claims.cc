#include "server/worker/claims.h"

#include <algorithm>

namespace envring::worker {

Claims::Claims(const WorkerView& worker)
    : worker_(worker), commands_(worker.commands), shares_(worker.lanes.size()) {}

bool Claims::open_next(uint32_t lanes) {
  const std::optional<uint64_t> packed = commands_.peek();
  if (!packed) return false;
  command_ = Entry::unpack(*packed);
  if (!worker_.holds(command_) || !is_valid(command_.op) ||
      command_.autoreset > Autoreset::kDisabled) {
    throw ProtocolError("the trainer sent a command that is not a valid one");
  }
  unclaimed_ = command_.count;
  if (lanes == 0 || is_call(command_.op)) {
    for_main_thread_.store(true, std::memory_order_relaxed);
    lanes = 1;
  }
  for (uint64_t lane = 0; lane < lanes; ++lane) {
    shares_[lane] = {static_cast<uint32_t>(command_.begin + (command_.count * lane / lanes)),
                     static_cast<uint32_t>(command_.begin + (command_.count * (lane + 1) / lanes))};
  }
  return true;
}

std::optional<Entry> Claims::claim(uint32_t lane, uint32_t lanes, uint32_t most) {
  const std::scoped_lock lock(mutex_);
  if (unclaimed_ == 0 && !open_next(lanes)) return std::nullopt;
  const bool for_main_thread = for_main_thread_.load(std::memory_order_relaxed);
  if (for_main_thread && lane != 0) return std::nullopt;

  Entry claimed = command_;
  if (Share& own = shares_[lane]; own.size() > 0) {
    claimed.begin = own.begin;
    claimed.count = std::min(most, own.size());
    own.begin += claimed.count;
  } else {
    Share& other = *std::ranges::max_element(shares_, {}, &Share::size);
    claimed.count = std::min(most, other.size());
    other.end -= claimed.count;
    claimed.begin = other.end;
  }
  // Release, and before the pop: see WorkerView::idle().
  worker_.lanes[lane].block->working.store(claimed.pack(), std::memory_order_release);
  unclaimed_ -= claimed.count;
  if (unclaimed_ > 0) return claimed;
  commands_.pop();
  if (for_main_thread) for_main_thread_.store(false, std::memory_order_relaxed);
  return claimed;
}

}  // namespace envring::worker

// Shares a worker's commands out among its threads.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "shared/data_plane/batch.h"

namespace envring::worker {

// Each lane has a share of the oldest command, the same from step to step, so an env tends to stay
// in one core's cache. A lane that has finished its share takes from the end of the largest other,
// so a slow env does not hold up a core. Calls are all lane 0's, since
// an OpenGL context or a window belongs to one thread.
class Claims {
 public:
  explicit Claims(const WorkerView& worker);

  // Whether there may be work to claim. It is only a hint, for a lane that is waiting.
  bool available(uint32_t lane) const {
    return has_entries(worker_.commands) &&
           (lane == 0 || !for_main_thread_.load(std::memory_order_relaxed));
  }

  // Up to `most` envs for this lane, which is one of `lanes` at work. With zero `lanes`, every
  // command is for lane 0 alone. Throws ProtocolError.
  std::optional<Entry> claim(uint32_t lane, uint32_t lanes, uint32_t most);

 private:
  struct Share {
    uint32_t begin = 0;
    uint32_t end = 0;
    uint32_t size() const { return end - begin; }
  };

  bool open_next(uint32_t lanes);

  const WorkerView& worker_;
  std::mutex mutex_;  // private to this process, so it dies with its holder
  RingConsumer commands_;
  Entry command_;
  uint32_t unclaimed_ = 0;
  // Whether the open command is for lane 0 alone. Relaxed: the mutex orders all but the hint.
  std::atomic<bool> for_main_thread_ = false;
  std::vector<Share> shares_;
};

}  // namespace envring::worker

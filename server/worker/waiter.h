// How a lane waits for its next command. docs/architecture.md has the reasons.
#pragma once

#include <cstdint>
#include <functional>

#include "shared/data_plane/batch.h"
#include "shared/data_plane/doorbell.h"

namespace envring::worker {

class Waiter {
 public:
  // `ready` says whether the wait is over.
  Waiter(const Batch& batch, uint32_t worker, uint32_t lane, std::function<bool()> ready);

  // Returns when ready, after a signal, or after about `timeout`. `lanes` is the number of lanes at
  // work in the pool.
  void wait(size_t lanes, Nanos timeout);

 private:
  // Spins for a while, and returns whether the wait is over.
  bool spin(size_t lanes, Nanos start);
  void sleep(Nanos timeout);
  // Moves off the trainer's core.
  void make_way();
  // Whether the trainer needs no core yet.
  bool trainer_sleeps() const;
  // Notes that this lane had to wait `delay` for a core, until `time`.
  void on_delay(Nanos delay, Nanos time);

  const Batch& batch_;
  Sleeper& sleeper_;
  uint32_t bit_;
  bool is_first_;
  std::function<bool()> ready_;

  size_t allowed_;  // cores in the affinity mask
  Nanos last_wait_ = 0;
  Nanos wary_until_ = 0;
  Nanos crowded_until_ = 0;
  Nanos crowded_for_ = 0;
};

}  // namespace envring::worker

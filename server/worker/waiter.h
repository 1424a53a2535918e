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
  // With more workers than cores, each has a home: a core that it shares with an even part of them.
  bool keeps_home(size_t lanes, Nanos time) const;
  void go_home();
  // Whether the others of its home are done. It then keeps that core awake for the next step.
  bool is_last_at_home() const;
  // Moves off the trainer's core.
  void make_way();
  // Whether the trainer needs no core yet.
  bool trainer_sleeps() const;
  // Notes that this lane had to wait `delay` for a core, until `time`.
  void on_delay(Nanos delay, Nanos time);

  const Batch& batch_;
  Sleeper& sleeper_;
  uint32_t worker_;
  uint32_t bit_;
  bool is_first_;
  std::function<bool()> ready_;

  size_t allowed_;  // cores in the affinity mask
  int home_ = -1;
  Nanos woke_at_ = 0;
  Nanos last_wait_ = 0;
  Nanos wary_until_ = 0;
  Nanos crowded_until_ = 0;
  Nanos crowded_for_ = 0;
};

}  // namespace envring::worker

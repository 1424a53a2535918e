// A worker's threads: each claims envs, steps them and reports them, until the worker is stopped.
#pragma once

#include <atomic>
#include <cstdint>

#include "server/worker/claims.h"
#include "server/worker/envs.h"
#include "shared/data_plane/doorbell.h"

namespace envring::worker {

// Only as many lanes are enlisted as the measured work pays for. The rest stay parked, so that
// cheap envs cost no wakes and no spinning against the trainer.
class Lanes {
 public:
  // `control` is the server's socket. The lanes stop when that closes.
  Lanes(Envs& envs, Batch& batch, const control::ServeT& orders, int control);

  // The calling thread is lane 0. Throws what any lane threw.
  void run();

 private:
  void work(uint32_t lane);
  void park(uint32_t lane);
  void account(const Entry& done, Nanos elapsed, bool each_env);
  void stop();
  bool stopping() const;

  Envs& envs_;
  Batch& batch_;
  const WorkerView& worker_;
  uint32_t index_;
  uint64_t max_memory_;
  int control_;
  size_t other_lanes_;  // the lanes of the pool's other workers
  Claims claims_;

  // Relaxed throughout: these only tune, and a stale value costs at most some time.
  alignas(kCacheLine) std::atomic<float> step_ns_ = 0;
  std::atomic<uint32_t> enlisted_ = 1;
  std::atomic<bool> stopped_ = false;
  BellWord parked_{};
};

}  // namespace envring::worker

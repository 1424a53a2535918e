// What a pool's trainer has done over the last few seconds.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "server/daemon/episode_window.h"
#include "shared/data_plane/batch.h"
#include "shared/values/value.h"

namespace envring::server {

class StepWindow {
 public:
  explicit StepWindow(const Batch& batch) : batch_(batch) { sample(); }

  // Whether there were steps since the last sample.
  bool sample();
  // Adds the rates, the latencies and the slowest env, from the oldest sample until now.
  void report(Value& stats) const;
  uint64_t total_steps() const;

 private:
  struct LaneTimes {
    double work = 0;
    double computing = 0;  // the part of the work that needs a core
    double core_wait = 0;
  };
  struct Sample {
    Nanos time = 0;
    uint64_t env_steps = 0;
    uint64_t env_ns = 0;
    uint64_t learner_ns = 0;
    uint64_t late_ns = 0;
    std::array<uint64_t, kLatencyBuckets> latency{};
    std::vector<LaneTimes> lanes{};  // NOLINT(readability-redundant-member-init)
  };
  Sample read() const;
  void split_env_time(const Sample& first, const Sample& last, Value& stats) const;

  const Batch& batch_;
  std::deque<Sample> samples_;
  EpisodeWindow episodes_{batch_};
};

}  // namespace envring::server

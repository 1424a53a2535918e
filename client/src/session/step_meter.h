// Counts the trainer's steps and their times, in the segment, where the server samples them.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "proto/layout.h"
#include "shared/system/clock.h"

namespace envring::client {

class StepMeter {
 public:
  explicit StepMeter(TrainerCounters& counters) : counters_(counters) {}

  struct Timing {
    Nanos pause = 0;  // the time before the step
    Nanos step = 0;
    Nanos ended_at = 0;
  };

  void on_sent() {
    if (sent_at_ != 0) return;
    sent_at_ = now();
    pause_ = taken_at_ != 0 ? sent_at_ - taken_at_ : 0;
    add_to(counters_.learner_ns, pause_);
  }

  // `late` is how much of the time the trainer waited for a core.
  Timing on_taken(uint32_t steps, Nanos late) {
    const Nanos began = sent_at_ != 0 ? std::exchange(sent_at_, 0) : taken_at_;
    taken_at_ = now();
    const Nanos step = taken_at_ - began;
    add_to(counters_.env_steps, steps);
    add_to(counters_.env_ns, step);
    add_to(counters_.late_ns, std::min(late, step));
    add_to(counters_.latency[bucket_of(step)], 1);
    return {std::exchange(pause_, 0), step, taken_at_};
  }

 private:
  static size_t bucket_of(Nanos latency) {
    const auto value = static_cast<uint64_t>(std::max<Nanos>(latency, 4));
    const size_t power = std::bit_width(value) - 1;
    return std::min((4 * power) + (value >> (power - 2) & 3), kLatencyBuckets - 1);
  }

  TrainerCounters& counters_;
  Nanos sent_at_ = 0;  // zero unless steps are pending
  Nanos taken_at_ = 0;
  Nanos pause_ = 0;
};

}  // namespace envring::client

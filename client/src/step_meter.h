// Counts the trainer's steps and their times, in the segment, where the server samples them.
#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "proto/layout.h"
#include "shared/clock.h"

namespace envring::client {

class StepMeter {
 public:
  explicit StepMeter(TrainerCounters& counters) : counters_(counters) {}

  void on_sent() {
    if (sent_at_ != 0) return;
    sent_at_ = now();
    if (taken_at_ != 0) add(counters_.learner_ns, sent_at_ - taken_at_);
  }

  void on_taken(uint32_t steps) {
    if (steps == 0) return;
    const Nanos began = sent_at_ != 0 ? std::exchange(sent_at_, 0) : taken_at_;
    taken_at_ = now();
    add(counters_.env_steps, steps);
    add(counters_.env_ns, taken_at_ - began);
    add(counters_.latency[bucket_of(taken_at_ - began)], 1);
  }

 private:
  // Relaxed: only the trainer writes these, and they are only ever displayed.
  static void add(std::atomic<uint64_t>& counter, uint64_t amount) {
    counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
  }

  static size_t bucket_of(Nanos latency) {
    const auto value = static_cast<uint64_t>(std::max<Nanos>(latency, 4));
    const size_t power = std::bit_width(value) - 1;
    return std::min((4 * power) + (value >> (power - 2) & 3), kLatencyBuckets - 1);
  }

  TrainerCounters& counters_;
  Nanos sent_at_ = 0;  // zero unless steps are pending
  Nanos taken_at_ = 0;
};

}  // namespace envring::client

#include "server/daemon/step_window.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace envring::server {
namespace {

constexpr Nanos kWindow = 10 * kSecond;
// The counters are only ever read for display, so no order is needed.
constexpr auto kRelaxed = std::memory_order_relaxed;

// The middle of the bucket that holds that share of the steps, in seconds.
Value percentile(const std::array<uint64_t, kLatencyBuckets>& counts, double share) {
  const auto total =
      static_cast<double>(std::accumulate(counts.begin(), counts.end(), uint64_t{0}));
  double below = 0;
  for (size_t bucket = 0; bucket < counts.size(); ++bucket) {
    below += static_cast<double>(counts[bucket]);
    if (below == 0 || below < share * total) continue;
    return Value::real(
        std::ldexp(1.125 + (0.25 * static_cast<double>(bucket % 4)), static_cast<int>(bucket / 4)) /
        kSecond);
  }
  return {};
}

}  // namespace

StepWindow::Sample StepWindow::read() const {
  const TrainerCounters& counters = batch_.header->counters;
  Sample sample{now(), total_steps(), counters.env_ns.load(kRelaxed),
                counters.learner_ns.load(kRelaxed), counters.late_ns.load(kRelaxed)};
  for (size_t i = 0; i < kLatencyBuckets; ++i)
    sample.latency[i] = counters.latency[i].load(kRelaxed);
  for (const WorkerView& worker : batch_.workers) {
    for (const LaneView& lane : worker.lanes) {
      const auto busy = static_cast<double>(lane.block->busy_ns.load(kRelaxed));
      const auto preempted = static_cast<double>(lane.block->preempted_ns.load(kRelaxed));
      const auto asleep = static_cast<double>(lane.block->asleep_ns.load(kRelaxed));
      const auto late = static_cast<double>(lane.block->late_ns.load(kRelaxed));
      sample.lanes.push_back({busy - preempted, busy - preempted - asleep, preempted + late});
    }
  }
  return sample;
}

// A step lasts as long as its slowest lane, and no shorter than all computing shared out over the
// cores. So lanes that only wait for each other's turns on a core count as work.
void StepWindow::split_env_time(const Sample& first, const Sample& last, Value& stats) const {
  double computing = 0;
  LaneTimes most;
  for (size_t lane = 0; lane < last.lanes.size(); ++lane) {
    computing += last.lanes[lane].computing - first.lanes[lane].computing;
    most.work = std::max(most.work, last.lanes[lane].work - first.lanes[lane].work);
    most.core_wait =
        std::max(most.core_wait, last.lanes[lane].core_wait - first.lanes[lane].core_wait);
  }
  const auto env = static_cast<double>(last.env_ns - first.env_ns);
  const double work = std::min(env, std::max(most.work, computing / batch_.cores));
  const double core_wait =
      std::min(env - work, most.core_wait + static_cast<double>(last.late_ns - first.late_ns));
  stats.set("env_work_seconds", Value::real(work / kSecond))
      .set("core_wait_seconds", Value::real(core_wait / kSecond))
      .set("env_cpu_seconds", Value::real(computing / kSecond))
      .set("barrier_seconds", Value::real((env - work - core_wait) / kSecond));
}

uint64_t StepWindow::total_steps() const {
  return batch_.header->counters.env_steps.load(kRelaxed);
}

bool StepWindow::sample() {
  const bool stepped = !samples_.empty() && samples_.back().env_steps != total_steps();
  samples_.push_back(read());
  episodes_.sample();
  while (samples_.back().time - samples_.front().time > kWindow) samples_.pop_front();
  return stepped;
}

void StepWindow::report(Value& stats) const {
  const Sample& first = samples_.front();
  Sample last = read();
  for (size_t i = 0; i < kLatencyBuckets; ++i) last.latency[i] -= first.latency[i];
  const double seconds = to_seconds(last.time - first.time);
  stats.set("steps", Value::integer(static_cast<int64_t>(last.env_steps)))
      .set("window_seconds", Value::real(seconds))
      .set("steps_per_second",
           Value::real(static_cast<double>(last.env_steps - first.env_steps) / seconds))
      .set("env_seconds", Value::real(static_cast<double>(last.env_ns - first.env_ns) / kSecond))
      .set("learner_seconds",
           Value::real(static_cast<double>(last.learner_ns - first.learner_ns) / kSecond))
      .set("latency_seconds", Value::dict()
                                  .set("p50", percentile(last.latency, 0.5))
                                  .set("p90", percentile(last.latency, 0.9))
                                  .set("p99", percentile(last.latency, 0.99))
                                  .set("max", percentile(last.latency, 1)));
  split_env_time(first, last, stats);
  episodes_.report(stats);

  uint32_t slowest = 0;
  float longest = 0;
  for (uint32_t env = 0; env < batch_.num_envs; ++env) {
    if (const float time = batch_.step_ns[env].load(kRelaxed); time > longest) {
      slowest = env;
      longest = time;
    }
  }
  stats.set("slowest_env", longest > 0 ? Value::integer(slowest) : Value())
      .set("slowest_env_seconds", longest > 0 ? Value::real(double{longest} / kSecond) : Value());
}

}  // namespace envring::server

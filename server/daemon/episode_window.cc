#include "server/daemon/episode_window.h"

namespace envring::server {
namespace {

constexpr uint64_t kRecent = 100;  // as in SB3's logs

}  // namespace

// Relaxed: the sums are only displayed.
EpisodeWindow::Sums EpisodeWindow::read() const {
  Sums sums;
  for (const WorkerView& worker : batch_.workers) {
    for (const LaneView& lane : worker.lanes) {
      sums.episodes += lane.block->episodes.load(std::memory_order_relaxed);
      sums.steps += lane.block->episode_steps.load(std::memory_order_relaxed);
      sums.returns += lane.block->episode_returns.load(std::memory_order_relaxed);
    }
  }
  return sums;
}

void EpisodeWindow::sample() {
  const Sums last = read();
  if (last.episodes <= samples_.back().episodes) return;
  samples_.push_back(last);
  while (last.episodes - samples_[1].episodes >= kRecent) samples_.pop_front();
}

void EpisodeWindow::report(Value& stats) const {
  const Sums& first = samples_.front();
  const Sums last = read();
  const auto count = static_cast<double>(last.episodes - first.episodes);
  const auto mean = [&](double sum) { return count > 0 ? Value::real(sum / count) : Value(); };
  stats.set("episodes", Value::integer(static_cast<int64_t>(last.episodes)))
      .set("episode_return", mean(last.returns - first.returns))
      .set("episode_length", mean(static_cast<double>(last.steps - first.steps)));
}

}  // namespace envring::server

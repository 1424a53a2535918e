#include "server/daemon/closer.h"

#include <algorithm>
#include <csignal>
#include <string>
#include <utility>

#include "proto/signals.h"
#include "server/daemon/pool_report.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/log.h"

namespace envring::server {
namespace {

constexpr Nanos kLookPeriod = 100 * kMillisecond;
// A template that is silent for this long can no longer tell us that a worker has ended.
constexpr Nanos kTemplateSilence = 10 * kSecond;

// A Python worker's last words name each env as its close() begins.
std::string awaited_in(const Worker& worker) {
  const std::string words = worker.take_last_words();
  const std::string last = words.substr(words.rfind('\n') + 1);
  return last.empty() ? name_of(worker) : last + " in " + name_of(worker);
}

}  // namespace

Patience Patience::unattended() { return {unattended_grace(), unattended_grace()}; }

Closer::Closer(EventLoop& loop, WorkerSet& set, Patience patience,
               std::function<bool(const Worker&)> is_busy, Callback on_closed)
    : set_(set),
      limits_(patience),
      is_busy_(std::move(is_busy)),
      on_closed_(std::move(on_closed)),
      timer_(loop) {
  timer_.after(0, [this] { look(); });
}

void Closer::hurry(Patience patience) {
  const Nanos waited = clock_.read();
  limits_ = {std::min(limits_.grace, waited + patience.grace),
             std::min(limits_.stuck, waited + patience.stuck)};
}

void Closer::look() {
  if (finishing_) return;
  const Nanos waited = clock_.read();
  if (waited - answered_ > (waited > limits_.grace ? 2 * kSecond : kTemplateSilence))
    set_.write_off();
  if (set_.all(Worker::State::kGone)) {
    finishing_ = true;
    timer_.cancel();
    return set_.finish(on_closed_);
  }
  for (Worker& worker : set_.workers) {
    if (worker.state != Worker::State::kGone) look_at(worker, waited);
  }
  set_.measure();
  timer_.after(kLookPeriod, [this] { look(); });
}

void Closer::look_at(Worker& worker, Nanos waited) {
  const bool busy = is_busy_(worker);
  if (waited >= limits_.grace || (busy && waited >= limits_.stuck)) {
    if (!killed_.insert(worker.id).second) return;
    log::warn(name_of(worker) + " did not close its envs in time, and is killed.");
    return set_.signal(worker, SIGKILL);
  }
  if (busy && waited >= kInterruptAfter && interrupted_.insert(worker.id).second)
    set_.signal(worker, kInterruptSignal);
  if (waited >= kLongWait && named_.insert(worker.id).second) {
    log::warn("still waiting for " + awaited_in(worker) +
              ". Ctrl-C ends the wait, and ENVRING_CLOSE_TIMEOUT limits it.");
  }
}

}  // namespace envring::server

#include "server/worker/lanes.h"

#include <poll.h>
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include <algorithm>
#include <exception>
#include <thread>
#include <vector>

#include "server/worker/driver.h"
#include "server/worker/lane_meter.h"
#include "server/worker/waiter.h"

namespace envring::worker {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

// A claim is about this much work: enough to hide its cost, and little enough to share out evenly.
constexpr float kClaimNs = 8000;
// One more lane is enlisted for each such amount of work in a step.
constexpr float kLaneNs = 12000;
constexpr Nanos kServerCheck = 250 * kMillisecond;

// A moving average in which one preemption cannot pass for a slow env.
float smoothed(float average, float sample) {
  return average == 0 ? sample : average + ((std::min(sample, 4 * average) - average) / 16);
}

// An env passes from one lane to another by way of the trainer: a completion, and then a command.
// ThreadSanitizer cannot follow that order through another process, so these functions declare it.
#ifdef __SANITIZE_THREAD__
void take_over(const Batch& batch, const Entry& envs) {
  for (uint32_t env = envs.begin; env < envs.end(); ++env) __tsan_acquire(&batch.rewards[env]);
}
void hand_back(const Batch& batch, const Entry& envs) {
  for (uint32_t env = envs.begin; env < envs.end(); ++env) __tsan_release(&batch.rewards[env]);
}
#else
void take_over(const Batch& /*batch*/, const Entry& /*envs*/) {}
void hand_back(const Batch& /*batch*/, const Entry& /*envs*/) {}
#endif

}  // namespace

Lanes::Lanes(Envs& envs, Batch& batch, const control::ServeT& orders, int control)
    : envs_(envs),
      batch_(batch),
      worker_(batch.workers.at(orders.worker)),
      index_(orders.worker),
      max_memory_(orders.max_memory),
      control_(control),
      other_lanes_(batch.lane_count() - worker_.lanes.size()),
      claims_(worker_) {}

void Lanes::run() {
  std::vector<std::exception_ptr> errors(worker_.lanes.size());
  const auto guarded = [&](uint32_t lane) {
    try {
      work(lane);
    } catch (...) {
      errors[lane] = std::current_exception();
    }
    stop();
  };
  {
    std::vector<std::jthread> helpers;
    try {
      for (uint32_t lane = 1; lane < errors.size(); ++lane) helpers.emplace_back(guarded, lane);
    } catch (const std::system_error&) {
      stop();
      throw;
    }
    guarded(0);
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void Lanes::work(uint32_t lane) {
  const LaneView& view = worker_.lanes[lane];
  Driver driver(envs_, batch_, *view.block, max_memory_);
  RingProducer completions(view.completions);
  const Doorbell doorbell(batch_.header->completions);
  const auto ready = [&] { return claims_.available(lane) || stopping(); };
  Waiter waiter(batch_, index_, lane, ready);
  LaneMeter meter(batch_, *view.block);
  Nanos next_check = 0;

  for (uint32_t claims = 0; !stopping();) {
    const Nanos start = now();
    if (start >= next_check) {
      next_check = start + kServerCheck;
      if (wait_for_fd(control_, POLLRDHUP, 0)) return;
    }
    const uint32_t lanes = enlisted_.load(kRelaxed);
    if (lane >= lanes) {
      park(lane);
      continue;
    }
    const float step_ns = step_ns_.load(kRelaxed);
    const auto most = static_cast<uint32_t>(step_ns > 0 ? std::max(1.0F, kClaimNs / step_ns) : 1);
    const std::optional<Entry> claimed =
        claims_.available(lane) ? claims_.claim(lane, envs_.needs_main_thread() ? 0 : lanes, most)
                                : std::nullopt;
    if (!claimed) {
      envs_.set_waiting(true);
      waiter.wait(other_lanes_ + lanes, lane == 0 ? kServerCheck : kNever);
      envs_.set_waiting(false);
      if (lane == 0 && !ready()) envs_.on_idle();
      continue;
    }

    const bool steps = traits_of(claimed->op).is_counted;
    if (steps) meter.on_start(start);
    take_over(batch_, *claimed);
    driver.run(*claimed);
    hand_back(batch_, *claimed);
    if (!completions.push(claimed->pack())) throw ProtocolError("a completion ring is full");
    // Release, and after the push: see WorkerView::idle().
    view.block->working.store(0, std::memory_order_release);
    const Nanos end = now();
    // Note the time before ringing, since the trainer may then take this core.
    if (steps) meter.on_end(start, end);
    doorbell.ring(batch_.header->trainer, claimed->count);
    if (steps) account(*claimed, end - start, ++claims % 61 == 1);
  }
}

void Lanes::account(const Entry& done, Nanos elapsed, bool each_env) {
  const float sample = std::max(1.0F, static_cast<float>(elapsed) / static_cast<float>(done.count));
  for (uint32_t env = done.begin; (each_env || done.count < 4) && env < done.end(); ++env) {
    const float average = batch_.step_ns[env].load(kRelaxed);
    batch_.step_ns[env].store(average > 0 ? average + ((sample - average) / 16) : sample, kRelaxed);
  }

  const float step_ns = smoothed(step_ns_.load(kRelaxed), sample);
  step_ns_.store(step_ns, kRelaxed);
  const float work =
      envs_.needs_main_thread() ? 0 : step_ns * static_cast<float>(worker_.end - worker_.begin);
  const auto lanes = static_cast<uint32_t>(
      std::clamp(work / kLaneNs, 1.0F, static_cast<float>(worker_.lanes.size())));
  const uint32_t before = enlisted_.load(kRelaxed);
  if (lanes == before) return;
  enlisted_.store(lanes, kRelaxed);
  worker_.block->helpers.store(lanes - 1, kRelaxed);
  if (lanes > before) {
    const Doorbell parked(parked_);
    parked.announce(1);
    parked.wake(Doorbell::kEveryone);
  }
}

void Lanes::park(uint32_t lane) {
  const Doorbell parked(parked_);
  // Read the count first: whoever enlists or stops this lane later also changes the count.
  const uint32_t seen = parked.count();
  if (lane >= enlisted_.load(kRelaxed) && !stopping())
    parked.wait(seen, Doorbell::kEveryone, kNever);
}

void Lanes::stop() {
  stopped_.store(true, kRelaxed);
  for (const Doorbell doorbell : {Doorbell(parked_), Doorbell(batch_.header->commands)}) {
    doorbell.announce(1);
    doorbell.wake(Doorbell::bit_of(index_));
  }
}

bool Lanes::stopping() const {
  return stopped_.load(kRelaxed) || worker_.block->stop.load(kRelaxed) != 0;
}

}  // namespace envring::worker

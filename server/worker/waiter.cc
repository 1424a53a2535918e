#include "server/worker/waiter.h"

#include <algorithm>
#include <utility>

#include "server/worker/placement.h"
#include "shared/system/machine.h"

namespace envring::worker {
namespace {

constexpr Nanos kBusySpin = 20 * kMicrosecond;
// Waking an idle core costs tens of microseconds or more, so a lane stays awake through a policy's
// inference. It sleeps through a gradient step, which has a use for the core.
constexpr Nanos kLongSpin = 2500 * kMicrosecond;
// Under a quota of CPU time, spinning spends the trainer's share.
constexpr Nanos kShortSpin = 100 * kMicrosecond;
// A delay past this means that another thread had the core. It is longer than it takes to wake a
// core, and shorter than the scheduler's slice.
constexpr Nanos kDisplaced = 600 * kMicrosecond;
// Workers that outnumber the cores keep to their homes while a round of steps on one core is
// shorter than this. Linux balances longer work well enough, and better if it is uneven.
constexpr Nanos kShortRound = kMillisecond;
constexpr Nanos kLeastCrowded = 4 * kMillisecond;
constexpr Nanos kMostCrowded = kSecond;
// The trainer's idle threads may spin on the spare cores for about so long after a gradient step.
constexpr Nanos kAfterLearning = 10 * kMillisecond;

}  // namespace

Waiter::Waiter(const Batch& batch, uint32_t worker, uint32_t lane, std::function<bool()> ready)
    : batch_(batch),
      sleeper_(batch.workers[worker].block->sleeper),
      worker_(worker),
      bit_(Doorbell::bit_of(worker)),
      is_first_(lane == 0),
      ready_(std::move(ready)),
      allowed_(allowed_cores()) {}

void Waiter::wait(size_t lanes, Nanos timeout) {
  const Nanos start = now();
  const bool has_a_home = keeps_home(lanes, start);
  if (has_a_home) go_home();
  const bool spins =
      has_a_home ? is_last_at_home() : lanes <= batch_.cores && last_wait_ < kLongSpin;
  if (!spins || !spin(lanes, start)) sleep(timeout);
  if (is_first_) publish_core(sleeper_);
  const Nanos end = now();
  last_wait_ = end - start;
  woke_at_ = end;
  if (last_wait_ >= kLongSpin && lanes < batch_.cores) wary_until_ = end + kAfterLearning;
}

bool Waiter::keeps_home(size_t lanes, Nanos time) const {
  const auto round = (time - woke_at_) * static_cast<Nanos>(lanes / batch_.cores);
  return lanes > batch_.cores && allowed_ == batch_.cores && round < kShortRound &&
         last_wait_ < kLongSpin && time >= crowded_until_;
}

void Waiter::go_home() {
  if (sched_getcpu() == home_) return;
  const Nanos before = now();
  home_ = move_to_core(worker_ % batch_.cores);
  publish_core(sleeper_);
  const Nanos time = now();
  on_delay(time - before, time);
}

bool Waiter::is_last_at_home() const {
  for (size_t other = worker_ % batch_.cores; other < batch_.workers.size();
       other += batch_.cores) {
    if (other != worker_ && !batch_.workers[other].idle()) return false;
  }
  return true;
}

bool Waiter::trainer_sleeps() const {
  const Sleeper& trainer = batch_.header->trainer;
  return Doorbell::is_asleep(trainer) &&
         !Doorbell::reached(Doorbell(batch_.header->completions).count(), trainer.wake_at.load());
}

bool Waiter::spin(size_t lanes, Nanos start) {
  const Sleeper& trainer = batch_.header->trainer;
  const bool spare_core = lanes < batch_.cores;
  const bool crowded = start < std::max(crowded_until_, wary_until_);
  if (spare_core && !crowded && is_on_this_core(trainer)) make_way();
  if (spare_core && !is_on_this_core(trainer) && spin_until(ready_, {kBusySpin, 0})) return true;

  const Nanos end = start + (spare_core || allowed_ <= batch_.cores ? kLongSpin : kShortSpin);
  for (Nanos time = now(); !ready_();) {
    // A yield does not always give the core away. So if the trainer needs this core, yield just
    // once and stop spinning.
    const bool in_the_way = is_on_this_core(trainer) && !trainer_sleeps();
    if (time >= end || (crowded && !in_the_way)) return false;
    sched_yield();
    if (in_the_way) return ready_();
    const Nanos before = std::exchange(time, now());
    if (time - before > kDisplaced && !is_on_this_core(trainer)) {
      on_delay(time - before, time);
      return ready_();
    }
  }
  return true;
}

void Waiter::make_way() {
  const Nanos before = now();
  leave_this_core();
  if (is_first_) publish_core(sleeper_);
  const Nanos time = now();
  if (!is_on_this_core(batch_.header->trainer)) on_delay(time - before, time);
}

void Waiter::sleep(Nanos timeout) {
  const Doorbell doorbell(batch_.header->commands);
  doorbell.sleep(sleeper_, bit_, doorbell.count() + 1, timeout, ready_);
}

void Waiter::on_delay(Nanos delay, Nanos time) {
  if (delay <= kDisplaced) return;
  // Each try to spin on a crowded core may cost a whole slice, so the tries get ever rarer.
  const bool again = time - delay < crowded_until_ + crowded_for_;
  crowded_for_ = again ? std::min(2 * crowded_for_, kMostCrowded) : kLeastCrowded;
  crowded_until_ = time + crowded_for_;
}

}  // namespace envring::worker

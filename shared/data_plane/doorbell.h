// How one process waits for another: a bounded spin, then a futex.
//
// Ringing costs a system call only when somebody sleeps. The doorbell carries no data, so a lost
// or a spurious ring is harmless: a waiter looks at its condition again after every timeout.
#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

#include "proto/layout.h"
#include "shared/system/clock.h"

namespace envring {

// How long a waiter stays awake: first keeping its core, then offering it to others.
struct Patience {
  Nanos busy = 0;
  Nanos yielding = 0;
};

// Lateness is measured only in waits longer than this, since measuring costs a cache miss.
inline constexpr Nanos kNoticeableWait = 20 * kMicrosecond;

// Relaxed, here and in is_on_this_core(): where a waiter runs only tunes how the others wait.
inline void publish_core(Sleeper& self) {
  const auto core = static_cast<uint32_t>(sched_getcpu() + 1);
  if (self.core.load(std::memory_order_relaxed) != core)
    self.core.store(core, std::memory_order_relaxed);
}

inline bool is_on_this_core(const Sleeper& other) {
  const uint32_t core = other.core.load(std::memory_order_relaxed);
  return core != 0 && core == static_cast<uint32_t>(sched_getcpu() + 1);
}

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Spins until `ready()`, and returns whether it came true in time.
template <class Ready>
bool spin_until(const Ready& ready, Patience patience) {
  if (ready()) return true;
  if (patience.busy + patience.yielding == 0) return false;
  const Nanos start = now();
  for (Nanos spent = 0; spent < patience.busy + patience.yielding; spent = now() - start) {
    if (spent >= patience.busy) {
      sched_yield();
    } else {
      for (int i = 0; i < 8 && !ready(); ++i) relax_cpu();
    }
    if (ready()) return true;
  }
  return false;
}

class Doorbell {
 public:
  static constexpr uint32_t kEveryone = ~uint32_t{0};

  explicit Doorbell(BellWord& word) : count_(&word.count), rung_at_(&word.rung_at) {}

  // Several sleepers share one word, and each has a bit, so one system call wakes any set of them.
  static uint32_t bit_of(size_t sleeper) { return uint32_t{1} << (sleeper % 32); }

  // Whether `count` is at or past `target`, on a counter that wraps around.
  static bool reached(uint32_t count, uint32_t target) {
    return static_cast<int32_t>(count - target) >= 0;
  }

  // Acquire: pairs with announce(), so whatever was counted is visible.
  uint32_t count() const { return count_->load(std::memory_order_acquire); }

  // announce(), the check for a sleeper after it, and sleep() are sequentially consistent. So
  // either the ringer sees `asleep`, or the sleeper sees the new count. With weaker orders both
  // could miss, and a wake would be lost.
  uint32_t announce(uint32_t amount) const {
    const uint32_t count = count_->fetch_add(amount) + amount;
    rung_at_->store(now(), std::memory_order_relaxed);
    return count;
  }
  static bool is_asleep(const Sleeper& sleeper) { return sleeper.asleep.load() != 0; }

  void wake(uint32_t bits) const;

  // How long a wait from `start` until `end` went on after the last ring during it.
  Nanos lateness(Nanos start, Nanos end) const {
    const Nanos rung_at = rung_at_->load(std::memory_order_relaxed);
    return rung_at > start && rung_at < end ? end - rung_at : 0;
  }

  // For a doorbell with one sleeper, who is woken only at its threshold.
  void ring(const Sleeper& sleeper, uint32_t amount) const {
    const uint32_t count = announce(amount);
    if (is_asleep(sleeper) && reached(count, sleeper.wake_at.load())) wake(kEveryone);
  }

  // Sleeps until the count reaches `target`, the timeout passes or a signal arrives, unless
  // `ready()`. It may return earlier.
  template <class Ready>
  void sleep(Sleeper& sleeper, uint32_t bit, uint32_t target, Nanos timeout,
             const Ready& ready) const {
    sleeper.wake_at.store(target);
    sleeper.asleep.fetch_add(1);
    const uint32_t seen = count_->load();
    if (!reached(seen, target) && !ready()) wait(seen, bit, timeout);
    sleeper.asleep.fetch_sub(1);
  }

  // The futex itself: returns at once unless the count is still `seen`.
  void wait(uint32_t seen, uint32_t bit, Nanos timeout) const;

 private:
  std::atomic<uint32_t>* count_;
  std::atomic<int64_t>* rung_at_;
};

}  // namespace envring

// Monotonic time, in nanoseconds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <limits>

namespace envring {

using Nanos = int64_t;

inline constexpr Nanos kMicrosecond = 1000;
inline constexpr Nanos kMillisecond = 1000 * kMicrosecond;
inline constexpr Nanos kSecond = 1000 * kMillisecond;
inline constexpr Nanos kNever = std::numeric_limits<Nanos>::max();

inline Nanos now(clockid_t clock = CLOCK_MONOTONIC) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * kSecond) + time.tv_nsec;
}

// Time that stands still while the job is suspended. No clock of the kernel's does, so a gap
// between two readings counts for at most `longest_gap`, or for as long as the thread computed in
// it.
class RunningClock {
 public:
  explicit RunningClock(Nanos longest_gap) : longest_gap_(longest_gap) {}

  // The running time since the clock was made.
  Nanos read() {
    const Nanos time = now();
    const Nanos work = now(CLOCK_THREAD_CPUTIME_ID);
    elapsed_ += std::min(time - time_, std::max(longest_gap_, work - work_));
    time_ = time;
    work_ = work;
    return elapsed_;
  }

 private:
  Nanos longest_gap_;
  Nanos time_ = now();
  Nanos work_ = now(CLOCK_THREAD_CPUTIME_ID);
  Nanos elapsed_ = 0;
};

inline double to_seconds(Nanos duration) { return static_cast<double>(duration) / kSecond; }

// Clamps to [0, 30 years], so that adding now() cannot overflow. NaN gives zero.
inline Nanos from_seconds(double seconds) {
  return seconds > 0 ? static_cast<Nanos>(std::min(seconds, 1e9) * kSecond) : 0;
}

}  // namespace envring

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

inline Nanos now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (time.tv_sec * kSecond) + time.tv_nsec;
}

inline double to_seconds(Nanos duration) { return static_cast<double>(duration) / kSecond; }

// Within [0, 30 years], so that adding now() cannot overflow. NaN gives zero.
inline Nanos from_seconds(double seconds) {
  return seconds > 0 ? static_cast<Nanos>(std::min(seconds, 1e9) * kSecond) : 0;
}

}  // namespace envring

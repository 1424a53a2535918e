#include "server/daemon/memory_trend.h"

#include <gtest/gtest.h>

namespace envring::server {
namespace {

constexpr uint64_t kMiB = 1 << 20;

// The growth that is first called steady over a day of samples, or zero.
template <class Bytes>
double first_verdict(const Bytes& bytes_at) {
  MemoryTrend trend;
  for (uint64_t second = 0; second < 86400 && trend.steady_growth() == 0; ++second) {
    trend.add(static_cast<Nanos>(second) * kSecond, bytes_at(second));
  }
  return trend.steady_growth();
}

TEST(MemoryTrend, SeesFastAndSlowLeaks) {
  EXPECT_EQ(first_verdict([](uint64_t t) { return t * 10 * kMiB; }), 10 * kMiB);
  EXPECT_EQ(first_verdict([](uint64_t t) { return t * 4096; }), 4096);
}

TEST(MemoryTrend, IgnoresAWarmUpAndASawtooth) {
  EXPECT_EQ(first_verdict([](uint64_t t) { return std::min<uint64_t>(t, 3) * 500 * kMiB; }), 0);
  EXPECT_EQ(first_verdict([](uint64_t t) { return t % 3 * 500 * kMiB; }), 0);
}

}  // namespace
}  // namespace envring::server

#include "client/src/session/openmp_brake.h"

#include <vector>

#include <gtest/gtest.h>

namespace envring::client {
namespace {

// The share of steps, in the last of many repeats of these pauses, that count as a rollout's.
double share_in_rollout(const std::vector<Nanos>& pauses_us, Nanos step_us) {
  RolloutCredit credit;
  double count = 0;
  for (int repeat = 0; repeat < 200; ++repeat) {
    count = 0;
    for (const Nanos pause : pauses_us)
      count += credit.on_step(pause * kMicrosecond, step_us * kMicrosecond) > 0 ? 1 : 0;
  }
  return count / static_cast<double>(pauses_us.size());
}

TEST(RolloutCredit, CountsAllOfAnOnPolicyRollout) {
  std::vector<Nanos> pauses(32, 600);
  pauses[0] = 80'000;
  EXPECT_EQ(share_in_rollout(pauses, 30), 1);
  EXPECT_EQ(share_in_rollout({3000}, 3000), 1);
}

TEST(RolloutCredit, NeverCountsATrainerThatLearnsEveryFewSteps) {
  EXPECT_EQ(share_in_rollout({10'000}, 200), 0);
  EXPECT_EQ(share_in_rollout({4000, 300, 300, 300}, 30), 0);
  EXPECT_EQ(share_in_rollout({6000, 600, 600, 600, 600}, 30), 0);
}

TEST(RolloutCredit, EndsSoonAfterTheLastStep) {
  RolloutCredit credit;
  Nanos lasts = 0;
  for (int step = 0; step < 5000; ++step) lasts = credit.on_step(kMillisecond, 30 * kMicrosecond);
  EXPECT_GT(lasts, 2 * kMillisecond);
  EXPECT_LT(lasts, 25 * kMillisecond);
}

}  // namespace
}  // namespace envring::client

#include "server/worker/native/random.h"

#include <array>

#include <gtest/gtest.h>

namespace envring::worker {
namespace {

// tests/envs/families compares the streams with NumPy's.
TEST(Random, GoesOnFromASavedState) {
  const std::array<uint32_t, 2> seed = {1, 2};
  Random original{std::span<const uint32_t>(seed)};
  original.normal();
  Random copy(original.state());
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(copy.normal(), original.normal());
}

TEST(Random, DiffersWhenUnseeded) {
  EXPECT_NE(Random::unseeded().bits(), Random::unseeded().bits());
}

}  // namespace
}  // namespace envring::worker

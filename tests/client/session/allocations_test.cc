#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "envring/pool.h"
#include "shared/system/fd.h"

namespace envring {
namespace {

// Steps in a new process that has the counter preloaded, and exits with 0 if nothing allocated.
template <class Action>
void expect_no_allocations(const std::string& id, AutoresetMode mode) {
  const std::string path = testing::TempDir() + "allocations-" +
                           testing::UnitTest::GetInstance()->current_test_info()->name();
  const Fd file(open(path.c_str(), O_RDWR | O_CREAT, 0600));
  write_at(file.get(), 0, std::string(8, '\0'));
  setenv("ALLOCATION_COUNTER", path.c_str(), 1);
  setenv("LD_PRELOAD", COUNT_ALLOCATIONS, 1);
  const auto count = [&] {
    uint64_t value = 0;
    read_at(file.get(), 0, {reinterpret_cast<char*>(&value), sizeof value});
    return value;
  };
  const auto measure = [&] {
    Pool pool(id, 16, {.kwargs = {{"max_episode_steps", 20}}, .workers = 2, .autoreset = mode});
    const std::vector<Action> actions(16 * pool.action_space().size, 1);
    pool.reset(0);
    for (int i = 0; i < 100; ++i) pool.step(actions);
    const uint64_t before = count();
    for (int i = 0; i < 500; ++i) pool.step(actions);
    const uint64_t during = count() - before;
    pool.close();
    std::fprintf(stderr, "%lu allocations before stepping, and %lu during it\n", before, during);
    std::exit(before > 0 && during == 0 ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(measure(), testing::ExitedWithCode(0), "");
  unsetenv("LD_PRELOAD");
  std::remove(path.c_str());
}

TEST(Allocations, NoneWhileSteppingCartPole) {
  expect_no_allocations<int64_t>("CartPole-v1", AutoresetMode::kNextStep);
}

TEST(Allocations, NoneWhileSteppingMuJoCoWithInfosAndResets) {
  expect_no_allocations<float>("Ant-v5", AutoresetMode::kSameStep);
}

}  // namespace
}  // namespace envring

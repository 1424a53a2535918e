// The doorbell, the segment, and the owners of descriptors and processes.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <gtest/gtest.h>

#include "shared/data_plane/doorbell.h"
#include "shared/data_plane/segment.h"
#include "shared/errors.h"
#include "shared/system/process.h"

namespace envring {
namespace {

TEST(Doorbell, WakesItsSleeperAtTheThreshold) {
  BellWord word{~uint32_t{0} - 1};  // about to wrap around
  Sleeper sleeper{};
  const Doorbell doorbell(word);
  const uint32_t target = doorbell.count() + 5;
  const auto reached = [&] { return Doorbell::reached(doorbell.count(), target); };
  std::thread waiter([&] {
    while (!reached()) doorbell.sleep(sleeper, 1, target, kNever, reached);
  });
  while (!Doorbell::is_asleep(sleeper)) std::this_thread::yield();
  for (int i = 0; i < 5; ++i) doorbell.ring(sleeper, 1);
  waiter.join();
  EXPECT_FALSE(Doorbell::is_asleep(sleeper));
}

TEST(Doorbell, SpinningAndSleepingBothEnd) {
  BellWord word{};
  Sleeper sleeper{};
  const auto never = [] { return false; };
  EXPECT_FALSE(spin_until(never, {kMicrosecond, kMillisecond}));
  Doorbell(word).sleep(sleeper, 1, 1, kMillisecond, never);
  EXPECT_FALSE(Doorbell::is_asleep(sleeper));
}

TEST(Segment, IsSharedAndCannotBeResized) {
  const Fd fd = Segment::create(100);
  const Segment first(fd.get(), 100);
  const Segment second(fd.get(), 100);
  first.data()[99] = 'x';
  EXPECT_EQ(second.data()[99], 'x');
  EXPECT_NE(ftruncate(fd.get(), 0), 0);
}

TEST(Segment, RefusesAnUnsealedFileOrAnotherSize) {
  const Fd unsealed = make_memfd("test");
  ASSERT_EQ(ftruncate(unsealed.get(), 100), 0);
  EXPECT_THROW(Segment(unsealed.get(), 100), ProtocolError);
  EXPECT_THROW(Segment(Segment::create(100).get(), 200), ProtocolError);
}

TEST(Fd, IsClosedOnceByItsLastOwner) {
  Fd first = make_memfd("test");
  const int number = first.get();
  {
    const Fd second = std::move(first);
    EXPECT_NE(fcntl(number, F_GETFD), -1);
  }
  EXPECT_EQ(fcntl(number, F_GETFD), -1);
}

TEST(Process, InheritsItsDescriptorsAndReportsItsEnd) {
  const Fd file = make_memfd("test");
  const int fd = file.get();
  Process process = Process::spawn({"sh", "-c", "printf hi >&3; exit 7"}, {&fd, 1});
  ASSERT_TRUE(process.wait(20 * kSecond));
  EXPECT_EQ(describe_exit(*process.status()), "exited with status 7");
  EXPECT_EQ(read_file("/proc/self/fd/" + std::to_string(fd)), "hi");
}

TEST(Process, IsKilledAndReapedByItsOwner) {
  const pid_t pid = Process::spawn({"sleep", "100"}, {}).pid();
  EXPECT_EQ(kill(pid, 0), -1);
  EXPECT_THROW(Process::spawn({"/no/such/program"}, {}), std::system_error);
}

}  // namespace
}  // namespace envring

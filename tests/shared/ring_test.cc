#include "shared/data_plane/ring.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include <gtest/gtest.h>

#include "shared/data_plane/doorbell.h"
#include "shared/data_plane/segment.h"

namespace envring {
namespace {

constexpr uint64_t kCapacity = 8;

struct Shared {
  RingPositions positions;
  std::array<std::atomic<uint64_t>, kCapacity> entries;
  std::array<uint64_t, kCapacity> rows;  // not atomic: only the ring orders them
  BellWord pushed, popped;
  Sleeper producer, consumer;
};

class Ring : public testing::Test {
 protected:
  // Both ends sleep with no timeout, so a lost wake hangs the test.
  void produce(uint64_t count) const {
    RingProducer producer(memory);
    const Doorbell popped(shared.popped);
    for (uint64_t i = shared.positions.tail; i < count; ++i) {
      const auto has_room = [&] {
        return i - shared.positions.head.load(std::memory_order_acquire) < kCapacity;
      };
      while (!spin_until(has_room, {static_cast<Nanos>(i % 3) * 500, 0})) {
        popped.sleep(shared.producer, 1, popped.count() + 1, kNever, has_room);
      }
      shared.rows[i % kCapacity] = ~i;
      if (!producer.push(i)) std::abort();
      Doorbell(shared.pushed).announce(1);
      if (Doorbell::is_asleep(shared.consumer)) Doorbell(shared.pushed).wake(1);
    }
  }

  void consume(uint64_t count) const {
    RingConsumer consumer(memory);
    const Doorbell pushed(shared.pushed);
    const auto ready = [&] { return consumer.peek().has_value(); };
    for (uint64_t i = shared.positions.head; i < count; ++i) {
      while (!spin_until(ready, {static_cast<Nanos>(i % 2) * 500, 0})) {
        pushed.sleep(shared.consumer, 1, pushed.count() + 1, kNever, ready);
      }
      ASSERT_EQ(consumer.peek(), i);
      ASSERT_EQ(shared.rows[i % kCapacity], ~i);
      consumer.pop();
      Doorbell(shared.popped).announce(1);
      if (Doorbell::is_asleep(shared.producer)) Doorbell(shared.popped).wake(1);
    }
  }

  pid_t produce_in_a_child(uint64_t count) const {
    const pid_t child = fork();
    if (child == 0) {
      alarm(100);
      produce(count);
      _exit(0);
    }
    return child;
  }

  Segment segment{Segment::create(sizeof(Shared)).get(), sizeof(Shared)};
  Shared& shared = *reinterpret_cast<Shared*>(segment.data());
  RingMemory memory{&shared.positions, shared.entries.data(), kCapacity};
};

TEST_F(Ring, HoldsItsCapacityInOrderAndNoMore) {
  RingProducer producer(memory);
  RingConsumer consumer(memory);
  EXPECT_FALSE(consumer.peek());
  for (uint64_t i = 0; i < kCapacity; ++i) ASSERT_TRUE(producer.push(i));
  EXPECT_FALSE(producer.push(99));
  for (uint64_t i = 0; i < kCapacity; ++i, consumer.pop()) ASSERT_EQ(consumer.peek(), i);
  EXPECT_FALSE(consumer.peek());
  EXPECT_TRUE(producer.push(99));
}

TEST_F(Ring, CarriesOnWhenItsPositionsWrapAround) {
  shared.positions.head = shared.positions.tail = ~uint64_t{0} - 2;
  RingProducer producer(memory);
  RingConsumer consumer(memory);
  for (uint64_t i = 0; i < 3 * kCapacity; ++i, consumer.pop()) {
    ASSERT_TRUE(producer.push(i));
    ASSERT_EQ(consumer.peek(), i);
  }
}

TEST_F(Ring, RefusesAPositionPastItsCapacity) {
  RingProducer producer(memory);
  const RingConsumer consumer(memory);
  shared.positions.tail = kCapacity + 1;
  EXPECT_THROW(consumer.peek(), ProtocolError);
  shared.positions.head = 1;
  EXPECT_THROW((void)producer.push(0), ProtocolError);
}

TEST_F(Ring, LosesNothingBetweenTwoThreads) {
  const std::jthread producer([&] { produce(100'000); });
  consume(100'000);
}

TEST_F(Ring, LosesNothingBetweenTwoProcesses) {
  const pid_t child = produce_in_a_child(500'000);
  consume(500'000);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST_F(Ring, StaysWholeWhenItsProducerIsKilled) {
  for (uint64_t round = 1; round <= 100; ++round) {
    const pid_t child = produce_in_a_child(~uint64_t{0});
    consume(shared.positions.tail + round);
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    consume(shared.positions.tail);
    EXPECT_FALSE(has_entries(memory));
  }
}

}  // namespace
}  // namespace envring

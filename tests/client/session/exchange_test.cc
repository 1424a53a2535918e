#include "client/src/session/exchange.h"

#include <gmock/gmock.h>

#include "../../batch_of.h"
#include "client/src/recovery/watchdog.h"

namespace envring::client {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

// The test plays the workers.
class ExchangeTest : public testing::Test {
 protected:
  // Takes that worker's commands, as (begin, end).
  std::vector<std::pair<uint32_t, uint32_t>> commands_of(size_t worker) {
    std::vector<std::pair<uint32_t, uint32_t>> ranges;
    for (RingConsumer ring(batch.workers[worker].commands); ring.peek(); ring.pop()) {
      const Entry command = Entry::unpack(*ring.peek());
      ranges.emplace_back(command.begin, command.end());
    }
    return ranges;
  }

  void complete(size_t worker, uint32_t begin, uint32_t count) {
    ASSERT_TRUE(
        RingProducer(batch.workers[worker].lanes[0].completions).push(Entry{begin, count}.pack()));
  }

  Batch batch = batch_of({2, 3}, 1);
  Exchange exchange{batch, 0};
};

TEST_F(ExchangeTest, SplitsACommandAmongWorkersAndCollectsInAnyOrder) {
  exchange.push({1, 3});
  EXPECT_THAT(commands_of(0), ElementsAre(Pair(1, 2)));
  EXPECT_THAT(commands_of(1), ElementsAre(Pair(2, 4)));
  complete(1, 3, 1);
  exchange.collect();
  EXPECT_EQ(exchange.find(SlotState::kReady, 0), 3);
  EXPECT_EQ(exchange.busy(), 2);
  complete(1, 2, 1);
  complete(0, 1, 1);
  exchange.wait(2, 0, kSecond);
  EXPECT_EQ(exchange.ready(), 3);
  exchange.set(1, 4, SlotState::kIdle);
  EXPECT_EQ(exchange.pending(), 0);
}

TEST_F(ExchangeTest, RefusesACompletionThatItDidNotAskFor) {
  for (const auto& [begin, count] :
       {std::pair(1, 1), std::pair(2, 1), std::pair(0, 2), std::pair(0, 0)}) {
    batch.workers[0].clear();
    exchange.restart(0);
    exchange.push({0, 1});
    complete(0, begin, count);
    EXPECT_THROW(exchange.collect(), ProtocolError) << begin << ' ' << count;
  }
}

TEST_F(ExchangeTest, ForgetsOnlyTheWorkerThatIsGivenUp) {
  exchange.push({0, 5});
  complete(0, 0, 1);
  exchange.collect();
  exchange.restart(0);
  complete(0, 1, 1);  // by the old process, which still runs
  complete(1, 2, 3);
  exchange.collect();
  EXPECT_EQ(exchange.pending(), 3);
  EXPECT_EQ(exchange.find(SlotState::kReady, 0), 2);
}

TEST_F(ExchangeTest, HoldsCommandsBackPastItsLimit) {
  Exchange limited(batch, 1);
  limited.push({1, 2});
  EXPECT_THAT(commands_of(0), ElementsAre(Pair(1, 2)));
  EXPECT_THAT(commands_of(1), IsEmpty());
  complete(0, 1, 1);
  limited.collect();
  EXPECT_THAT(commands_of(1), ElementsAre(Pair(2, 3)));
}

TEST_F(ExchangeTest, DoesNotSleepPastAnEvent) {
  exchange.push({0, 5});
  batch.header->events = 1;
  exchange.wait(5, 0, kNever);
  EXPECT_EQ(exchange.busy(), 5);
}

TEST_F(ExchangeTest, TheWatchdogTimesStepsAndTimedCallsEachByItsLimit) {
  exchange.push({2, 1});
  const auto is_found_stuck = [&](Op op, Nanos timeout, Nanos patience) {
    batch.workers[1].lanes[0].block->working = Entry{2, 1, op}.pack();
    Watchdog watchdog(batch, timeout, patience);
    for (const Nanos end = now() + (2 * kMillisecond); now() < end;) {
      if (watchdog.check(exchange)) return true;
    }
    return watchdog.check(exchange) || watchdog.check(exchange);
  };
  EXPECT_TRUE(is_found_stuck(Op::kStep, 4, kNever));
  EXPECT_FALSE(is_found_stuck(Op::kTimedCall, 4, kNever));
  EXPECT_TRUE(is_found_stuck(Op::kTimedCall, 1000 * kSecond, 1));
  EXPECT_FALSE(is_found_stuck(Op::kCall, 4, 1));
}

}  // namespace
}  // namespace envring::client

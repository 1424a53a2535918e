#include "server/worker/claims.h"

#include <array>
#include <thread>

#include <gmock/gmock.h>

#include "../../batch_of.h"

namespace envring::worker {
namespace {

using testing::Pair;

class ClaimsTest : public testing::Test {
 protected:
  std::pair<uint32_t, uint32_t> claim(uint32_t lane, uint32_t most) {
    const Entry claimed = claims.claim(lane, 2, most).value();
    return {claimed.begin, claimed.end()};
  }

  Batch batch = batch_of({8}, 2);
  RingProducer commands{batch.workers[0].commands};
  Claims claims{batch.workers[0]};
};

TEST_F(ClaimsTest, ALaneTakesItsOwnShareAndThenTheEndOfAnothers) {
  ASSERT_TRUE(commands.push(Entry{0, 8}.pack()));
  EXPECT_THAT(claim(1, 3), Pair(4, 7));
  EXPECT_THAT(claim(1, 3), Pair(7, 8));
  EXPECT_THAT(claim(1, 3), Pair(1, 4));
  EXPECT_TRUE(claims.available(0));
  EXPECT_THAT(claim(0, 3), Pair(0, 1));
  EXPECT_FALSE(claims.claim(0, 2, 3));
}

TEST_F(ClaimsTest, AWorkerIsIdleOnlyOnceEveryLaneHasFinished) {
  ASSERT_TRUE(commands.push(Entry{3, 1}.pack()));
  EXPECT_FALSE(batch.workers[0].idle());
  claim(0, 1);
  EXPECT_FALSE(batch.workers[0].idle());
  batch.workers[0].lanes[0].block->working = 0;
  EXPECT_TRUE(batch.workers[0].idle());
}

TEST_F(ClaimsTest, RefusesACommandThatIsNotValid) {
  for (const Entry bad : {Entry{7, 2}, Entry{0, 0}, Entry{0, 1, Op{0}}, Entry{0, 1, Op{5}}}) {
    batch.workers[0].clear();
    ASSERT_TRUE(RingProducer(batch.workers[0].commands).push(bad.pack()));
    EXPECT_THROW(Claims(batch.workers[0]).claim(0, 2, 1), ProtocolError);
  }
}

TEST_F(ClaimsTest, LanesThatRaceTakeEachEnvOnce) {
  constexpr int kCommands = 60;
  for (int i = 0; i < kCommands; ++i) ASSERT_TRUE(commands.push(Entry{0, 8}.pack()));
  std::array<std::atomic<int>, 8> taken{};
  const auto work = [&](uint32_t lane) {
    while (const std::optional<Entry> claimed = claims.claim(lane, 2, 1 + lane)) {
      for (uint32_t env = claimed->begin; env < claimed->end(); ++env) ++taken[env];
    }
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  for (const std::atomic<int>& count : taken) EXPECT_EQ(count, kCommands);
}

}  // namespace
}  // namespace envring::worker

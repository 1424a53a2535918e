#include "shared/data_plane/records.h"

#include <array>

#include <gtest/gtest.h>

#include "shared/system/fd.h"
#include "shared/values/value.h"

namespace envring {
namespace {

TEST(Value, SurvivesARoundTripAndRefusesEveryTruncation) {
  const std::array<float, 3> floats = {1, 2, 3};
  const Value value =
      Value::dict()
          .set("text", Value::text("é"))
          .set("list", Value::list({Value(), Value::integer(-1), Value::real(0.5)}))
          .set("array", Value::array(ENVRING_FLOAT32, floats.size(), floats.data()));
  const std::string encoded = value.encode();
  EXPECT_EQ(Value::decode(encoded), value);
  EXPECT_EQ(value.get("array").number(2), 3);
  for (size_t size = 0; size < encoded.size(); ++size) {
    EXPECT_THROW(Value::decode(encoded.substr(0, size)), ProtocolError);
  }
}

class TwoRecords : public testing::Test {
 protected:
  std::array<uint64_t, 2> sizes_{};
  std::array<uint64_t, 2> links_{};
  std::array<char, 16> slots_{};
  Fd file_ = make_memfd("test");
  std::atomic<uint64_t> end_ = 0;
  Spill spill_{file_.get(), &end_};
  Records records_{sizes_.data(), links_.data(), slots_.data(), 8, spill_};
  std::string buffer_;
};

TEST_F(TwoRecords, SpillPastTheirSlotWithoutTouchingTheNext) {
  records_.append(1, "next");
  records_.append(0, "12345");
  records_.append(0, "67890");
  records_.append(0, "abc");
  EXPECT_EQ(records_.read(0, buffer_), "1234567890abc");
  EXPECT_EQ(records_.read(1, buffer_), "next");
  sizes_[1] = uint64_t{1} << 32;
  EXPECT_THROW(records_.read(1, buffer_), ProtocolError);
}

TEST_F(TwoRecords, GrowByTurnsInAFileLittleLongerThanTheyAre) {
  for (int round = 0; round < 2; ++round) {
    std::array<std::string, 2> expected;
    for (uint32_t piece = 0; piece < 500; ++piece) {
      const std::string bytes(size_t{piece} * 97, static_cast<char>(piece + round));
      expected.at(piece % 2) += bytes;
      records_.append(piece % 2, bytes);
    }
    for (const uint32_t slot : {0, 1}) {
      EXPECT_TRUE(records_.read(slot, buffer_) == expected.at(slot));
      records_.clear(slot);
    }
    EXPECT_LT(end_, (expected[0].size() + expected[1].size()) * 13 / 10);
  }
}

TEST_F(TwoRecords, RefuseAChainThatLoops) {
  records_.append(0, std::string(100, 'x'));
  write_at(file_.get(), 0, {reinterpret_cast<const char*>(links_.data()), sizeof(uint64_t)});
  sizes_[0] = uint64_t{1} << 20;
  EXPECT_THROW(records_.append(0, "more"), ProtocolError);
}

TEST_F(TwoRecords, ReuseARegionThatWasGivenBackLast) {
  const Region region = spill_.take(10000);
  write_at(file_.get(), region.offset, std::string(10000, 'x'));
  spill_.give_back(region);
  records_.append(0, std::string(100, 'a'));
  records_.append(0, std::string(8000, 'b'));
  EXPECT_EQ(end_, region.bytes * 2 / 3);
  EXPECT_EQ(records_.read(0, buffer_), std::string(100, 'a') + std::string(8000, 'b'));
}

}  // namespace
}  // namespace envring

#include "shared/records.h"

#include <array>

#include <gtest/gtest.h>

#include "shared/fd.h"
#include "shared/value.h"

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

TEST(Records, SpillPastTheirSlotWithoutTouchingTheNext) {
  std::array<uint64_t, 2> sizes{};
  std::array<char, 16> slots{};
  const Fd spill = make_memfd("test");
  const Records records(sizes.data(), slots.data(), 8, spill.get(), true);
  records.append(1, "next");
  records.append(0, "12345");
  records.append(0, "67890");
  records.append(0, "abc");
  std::string buffer;
  EXPECT_EQ(records.read(0, buffer), "1234567890abc");
  EXPECT_EQ(records.read(1, buffer), "next");
  sizes[1] = uint64_t{1} << 32;
  EXPECT_THROW(records.read(1, buffer), ProtocolError);
}

}  // namespace
}  // namespace envring

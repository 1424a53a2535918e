#include "shared/system/channel.h"

#include <unistd.h>

#include <array>
#include <thread>

#include <gmock/gmock.h>

#include "proto/layout.h"
#include "shared/errors.h"

namespace envring {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

void expect_refused(std::array<uint32_t, 6> words, const char* cause) {
  auto [ours, theirs] = make_socket_pair();
  ASSERT_EQ(write(theirs.get(), words.data(), sizeof words), sizeof words);
  Channel channel(std::move(ours));
  EXPECT_THAT([&] { channel.poll(); }, ThrowsMessage<ProtocolError>(HasSubstr(cause)));
}

TEST(Channel, CarriesALargeMessageWithADescriptor) {
  auto [ours, theirs] = make_socket_pair();
  const Fd file = make_memfd("test");
  write_at(file.get(), 0, "x");
  const std::string text(3 << 20, 'y');
  const std::jthread sender([&, socket = std::move(theirs)]() mutable {
    Channel(std::move(socket))
        .send(Message(failure(control::Fault::Other, text), std::array{file.get()}));
  });
  Channel channel(std::move(ours));
  const Message message = channel.receive();
  EXPECT_EQ(message.body.AsFailure()->text, text);
  char first = 0;
  read_at(message.fds.at(0).get(), 0, {&first, 1});
  EXPECT_EQ(first, 'x');
  EXPECT_THROW(channel.receive(), PeerGone);
}

TEST(Channel, RefusesWhatIsNotAMessageOfThisVersion) {
  constexpr uint32_t kMagic = 0x52564e45;
  expect_refused({1, 2, 3}, "does not speak");
  expect_refused({kMagic, kProtocolVersion + 1, 8}, "different versions");
  expect_refused({kMagic, kProtocolVersion, kMaxMessageBytes + 1}, "over the limit");
  expect_refused({kMagic, kProtocolVersion, 8, 0, 0xffff, 0xffff}, "malformed");
}

}  // namespace
}  // namespace envring

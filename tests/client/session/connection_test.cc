#include "client/src/control/connection.h"

#include <gmock/gmock.h>

namespace envring::client {
namespace {

// The test plays the server.
class ConnectionTest : public testing::Test {
 protected:
  void answer(uint64_t request, uint8_t mark) {
    control::ReportT report;
    report.value = {mark};
    Message message(std::move(report));
    message.request = request;
    server.send(std::move(message));
  }

  std::pair<Fd, Fd> sockets = make_socket_pair();
  Connection connection{std::move(sockets.first), Process()};
  Channel server{std::move(sockets.second)};
};

TEST_F(ConnectionTest, ALateAnswerIsNotTakenForTheNextRequests) {
  EXPECT_FALSE(connection.request_within(kMillisecond, Message(control::StatsT())));
  const uint64_t first = server.receive().request;
  answer(first, 1);
  answer(first + 1, 2);
  EXPECT_EQ(connection.request(Message(control::StatsT())).body.AsReport()->value.at(0), 2);
}

TEST_F(ConnectionTest, ARequestIsSentAndItsAnswerReadEvenIfNoTimeIsLeft) {
  EXPECT_FALSE(connection.request_within(0, Message(control::StatsT())));
  EXPECT_TRUE(server.poll());
  answer(2, 1);
  EXPECT_TRUE(connection.request_within(0, Message(control::StatsT())));
}

TEST_F(ConnectionTest, EventsStayInOrderWithTheAnswer) {
  std::vector<std::string> seen;
  connection.on_event = [&](Message& event) {
    seen.push_back(event.body.AsEvent()->news.AsDeath()->text);
  };
  server.send(Message::event(death(control::Cause::Killed, "before")));
  answer(1, 1);
  server.send(Message::event(death(control::Cause::Killed, "after")));
  connection.request(Message(control::StatsT()));
  EXPECT_THAT(seen, testing::ElementsAre("before"));
  connection.poll();
  EXPECT_THAT(seen, testing::ElementsAre("before", "after"));
}

}  // namespace
}  // namespace envring::client

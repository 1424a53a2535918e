// The client's end of the control plane, and the owner of a private server.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/src/errors.h"
#include "client/src/session/fork_guard.h"
#include "shared/system/channel.h"
#include "shared/system/process.h"

namespace envring::client {

// How often a waiting client looks at signals and at its socket.
inline constexpr Nanos kTick = 50 * kMillisecond;

// Throws ServerGone once the server's socket has closed.
class Connection {
 public:
  static std::unique_ptr<Connection> to_private_server(const std::string& program);
  static std::unique_ptr<Connection> to_server(const std::string& address);

  Connection(Fd socket, Process server);
  ~Connection() { close(); }

  // Sends a request and returns its answer, or nothing if `limit` passes first. Time for which the
  // job is suspended does not count, and each Pulse starts the time again. Throws if the answer is
  // a Failure.
  std::optional<Message> request_within(Nanos limit, Message message);
  // As request_within(), but throws ServerGone if `limit` passes.
  Message request(Message message, Nanos limit = kNever);
  // Hands the events that have arrived to on_event.
  void poll();

  // Gives a private server `patience` to end its pool and itself, and then kills it.
  void close(Nanos patience = 10 * kSecond);

  // Called at each tick of a wait. It may throw, and a later request still gets its own answer.
  std::function<void()> on_tick = [] {};
  // Gets each Event, in order with the answers. The default only throws if the event is a Failure.
  std::function<void(Message&)> on_event;

 private:
  // Reads up to the answer to `request`, if that has arrived. Other answers are dropped.
  std::optional<Message> read_until(uint64_t request);
  std::optional<Message> read();

  Process server_;
  Channel channel_;
  ForkGuard guard_{[this] { channel_.close(); }};
  uint64_t last_request_ = 0;
  bool had_pulse_ = false;
};

}  // namespace envring::client

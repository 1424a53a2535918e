// The client's end of the control plane, and the owner of a private server.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "client/src/fork_guard.h"
#include "envring/errors.h"
#include "shared/channel.h"
#include "shared/process.h"

namespace envring::client {

// How often a waiting client looks at signals and at its socket.
inline constexpr Nanos kTick = 50 * kMillisecond;

// A Failure that has no public class of its own.
class Refused : public Error {
 public:
  explicit Refused(const control::FailureT& failure)
      : Error(failure.text), fault(failure.fault), exception(failure.exception) {}
  control::Fault fault;
  std::vector<uint8_t> exception;
};

[[noreturn]] void throw_failure(const control::FailureT& failure);

class Connection {
 public:
  static std::unique_ptr<Connection> to_private_server(const std::string& program);
  static std::unique_ptr<Connection> to_server(const std::string& address);

  Connection(Fd socket, Process server);
  // Waits, for a bounded time, until a private server has ended its pool and itself.
  ~Connection();

  // Throws if the answer is a Failure.
  Message request(Message message);
  // The next message that was not asked for, if one has arrived.
  std::optional<Message> poll();
  // Those that arrived during a request, and that poll() has yet to return.
  std::deque<Message>& unasked() { return unasked_; }

  // Called at each tick of a wait. It may throw, and a later request still gets its own answer.
  std::function<void()> on_tick = [] {};

 private:
  std::optional<Message> read();
  Message next_answer();

  Process server_;
  Channel channel_;
  ForkGuard guard_{[this] { channel_.close(); }};
  std::deque<Message> unasked_;
  bool answer_due_ = false;
};

}  // namespace envring::client

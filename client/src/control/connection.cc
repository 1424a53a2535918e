#include "client/src/control/connection.h"

#include <poll.h>

#include <array>
#include <stdexcept>
#include <utility>

#include "shared/errors.h"
#include "shared/system/address.h"

namespace envring::client {

std::unique_ptr<Connection> Connection::to_private_server(const std::string& program) {
  fill_standard_streams();
  try {
    auto [ours, theirs] = make_socket_pair();
    Process server = Process::spawn({program, "--private"}, std::array{theirs.get()});
    return std::make_unique<Connection>(std::move(ours), std::move(server));
  } catch (const std::system_error& error) {
    throw Error(std::string("cannot start envring's server: ") + error.what());
  }
}

std::unique_ptr<Connection> Connection::to_server(const std::string& address) {
  fill_standard_streams();
  try {
    return std::make_unique<Connection>(connect_to(address), Process());
  } catch (const std::system_error& error) {
    throw ServerGone(std::string("no daemon answers at ") + error.what() +
                     ". Start one with `envring serve`, or set ENVRING_SOCKET to its socket.");
  } catch (const std::runtime_error& error) {
    throw Error(error.what());
  }
}

Connection::Connection(Fd socket, Process server)
    : on_event([](Message& event) {
        if (const control::FailureT* failed = event.body.AsEvent()->news.AsFailure()) {
          throw_failure(*failed);
        }
      }),
      server_(std::move(server)),
      channel_(std::move(socket)) {}

void Connection::close(Nanos patience) {
  channel_.close();
  server_.wait(patience);
  server_ = {};
}

std::optional<Message> Connection::read() {
  try {
    std::optional<Message> message = channel_.poll();
    if (!message) channel_.flush();
    return message;
  } catch (const PeerGone&) {
    const bool known = server_.wait(kTick) && server_.status();
    throw ServerGone("envring's server " + (known ? describe_exit(*server_.status()) : "is gone") +
                     ", and its workers end with it. Close this pool and make a new one.");
  } catch (const ProtocolError& error) {
    throw Error(error.what());
  }
}

std::optional<Message> Connection::read_until(uint64_t request) {
  while (std::optional<Message> message = read()) {
    const control::EventT* event = message->body.AsEvent();
    if (event != nullptr && event->news.AsPulse() != nullptr) {
      had_pulse_ = true;
    } else if (event != nullptr) {
      std::function{on_event}(*message);  // a copy, since it may be replaced while it runs
    } else if (message->request == request) {
      return message;
    }
  }
  return std::nullopt;
}

void Connection::poll() { read_until(last_request_ + 1); }

std::optional<Message> Connection::request_within(Nanos limit, Message message) {
  const uint64_t number = message.request = ++last_request_;
  channel_.post(std::move(message));
  for (RunningClock waited(2 * kTick);;) {
    if (std::optional<Message> answer = read_until(number)) {
      if (const control::FailureT* failed = answer->body.AsFailure()) throw_failure(*failed);
      return answer;
    }
    if (std::exchange(had_pulse_, false)) waited = RunningClock(2 * kTick);
    // The limit is checked last, so that our own delay neither holds back the request nor hides its
    // answer.
    if (waited.read() >= limit) return std::nullopt;
    const int16_t events = channel_.backlog() > 0 ? POLLIN | POLLOUT : POLLIN;
    if (wait_for_fd(channel_.fd(), events, kTick)) continue;
    std::function{on_tick}();
    if (channel_.fd() < 0) throw Error("the pool is closed");
    if (last_request_ != number) throw Error("a signal handler has used the pool meanwhile");
  }
}

Message Connection::request(Message message, Nanos limit) {
  std::optional<Message> answer = request_within(limit, std::move(message));
  if (!answer) throw ServerGone("envring's server does not answer. It may have been stopped.");
  return std::move(*answer);
}

}  // namespace envring::client

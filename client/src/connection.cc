#include "client/src/connection.h"

#include <poll.h>

#include <array>
#include <stdexcept>

#include "shared/address.h"
#include "shared/errors.h"

namespace envring::client {

void throw_failure(const control::FailureT& failure) {
  switch (failure.fault) {
    case control::Fault::BadInput:
      throw std::invalid_argument(failure.text);
    case control::Fault::WorkerDied:
      throw WorkerDied(failure.text);
    case control::Fault::Stopped:
      throw ServerGone(failure.text);
    default:
      throw Refused(failure);
  }
}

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
    : server_(std::move(server)), channel_(std::move(socket)) {}

Connection::~Connection() {
  channel_.close();
  server_.wait(10 * kSecond);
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

Message Connection::next_answer() {
  while (true) {
    while (std::optional<Message> message = read()) {
      const control::Body type = message->body.type;
      if (type != control::Body::WorkerEnded && type != control::Body::Notice &&
          type != control::Body::Tap) {
        answer_due_ = false;
        return std::move(*message);
      }
      unasked_.push_back(std::move(*message));
    }
    const int16_t events = channel_.backlog() > 0 ? POLLIN | POLLOUT : POLLIN;
    if (wait_for_fd(channel_.fd(), events, kTick)) continue;
    std::function<void()>{on_tick}();
    // A signal handler has closed the pool, and taken our answer on its way.
    if (!answer_due_) throw Error("the pool is closed");
  }
}

Message Connection::request(Message message) {
  if (answer_due_) next_answer();
  channel_.post(std::move(message));
  answer_due_ = true;
  Message answer = next_answer();
  if (const control::FailureT* failure = answer.body.AsFailure()) throw_failure(*failure);
  return answer;
}

std::optional<Message> Connection::poll() {
  if (answer_due_) next_answer();
  if (unasked_.empty()) return read();
  Message message = std::move(unasked_.front());
  unasked_.pop_front();
  return message;
}

}  // namespace envring::client

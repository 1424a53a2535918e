#include "server/daemon/link.h"

#include <sys/socket.h>

#include <utility>

#include "shared/errors.h"

namespace envring::server {
namespace {

// A peer that leaves this many answers unread is cut off.
constexpr size_t kMaxBacklog = 4096;
constexpr int kMessagesPerTurn = 16;

}  // namespace

Link::Link(EventLoop& loop, Fd socket, OnMessage on_message, OnClosed on_closed, uint32_t max_bytes)
    : channel_(std::move(socket), max_bytes),
      watch_(loop, channel_.fd()),
      on_message_(std::move(on_message)),
      on_closed_(std::move(on_closed)) {
  watch_.when_readable([this] { read(); });
}

void Link::read() {
  const std::weak_ptr<bool> open = open_;
  catch_up();
  if (!open.expired()) watch_.when_readable([this] { read(); });
}

void Link::catch_up() {
  const std::weak_ptr<bool> open = open_;
  std::string problem;
  try {
    for (int i = 0; i < kMessagesPerTurn && !open.expired(); ++i) {
      std::optional<Message> message = channel_.poll();
      if (!message) break;
      const OnMessage handler = on_message_;
      handler(*message);
    }
    return;
  } catch (const PeerGone&) {
    problem.clear();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (open.expired()) return;
  open_.reset();
  const OnClosed handler = on_closed_;
  handler(problem);
}

void Link::send(Message message) {
  if (channel_.backlog() >= kMaxBacklog) {
    shutdown(channel_.fd(), SHUT_RDWR);
    return;
  }
  channel_.post(std::move(message));
  if (!writing_) write();
}

void Link::answer(uint64_t request, Message message) {
  message.request = request;
  send(std::move(message));
}

void Link::write() {
  try {
    writing_ = !channel_.flush();
    if (writing_) watch_.when_writable([this] { write(); });
  } catch (const PeerGone&) {
    shutdown(channel_.fd(), SHUT_RDWR);
  }
}

}  // namespace envring::server

// Control messages and descriptors over a Unix stream socket.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "control_generated.h"
#include "shared/system/fd.h"

namespace envring {

// Just below what FlatBuffers can address.
inline constexpr uint32_t kMaxMessageBytes = 2000U << 20;
inline constexpr uint32_t kMaxMessageFds = 4;

struct Message {
  Message() = default;
  // Makes a message of one of the control::...T types. The descriptors are duplicated.
  template <class Body>
  explicit Message(Body content, std::span<const int> descriptors = {}) {
    body.Set(std::move(content));
    for (const int fd : descriptors) fds.push_back(duplicate(fd));
  }

  // Verifies the bytes first. Throws ProtocolError.
  static Message parse(std::span<const uint8_t> bytes);

  // An Event that carries `news`, which is one of the control::...T types.
  template <class News>
  static Message event(News news) {
    control::EventT event;
    event.news.Set(std::move(news));
    return Message(std::move(event));
  }

  uint64_t request = 0;  // see control.fbs
  control::BodyUnion body;
  std::vector<Fd> fds;
};

control::FailureT failure(control::Fault fault, std::string text);
control::DeathT death(control::Cause cause, std::string text);

// Throws PeerGone when the peer has closed, and ProtocolError when it breaks the rules.
class Channel {
 public:
  explicit Channel(Fd socket, uint32_t max_bytes = kMaxMessageBytes)
      : socket_(std::move(socket)), max_bytes_(max_bytes) {}

  int fd() const { return socket_.get(); }
  void close() { socket_.reset(); }

  // post(), flush() and poll() never block.
  void post(Message message);
  bool flush();  // returns whether all that was posted has been sent
  std::optional<Message> poll();
  size_t backlog() const { return outgoing_.size(); }

  // send() and receive() block.
  void send(Message message);
  Message receive();

 private:
  struct Outgoing {
    std::string bytes;
    std::vector<Fd> fds;
    size_t sent = 0;
  };

  // Reads until the buffer has `size` bytes or nothing more has arrived. Returns whether it has
  // them.
  bool fill(size_t size);

  Fd socket_;
  uint32_t max_bytes_;
  std::deque<Outgoing> outgoing_;
  std::vector<uint8_t> incoming_;
  std::vector<Fd> incoming_fds_;
};

}  // namespace envring

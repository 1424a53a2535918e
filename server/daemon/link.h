// A channel on the event loop. It never blocks, so a slow or silent peer delays nobody else.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/daemon/event_loop.h"
#include "shared/system/channel.h"

namespace envring::server {

// Either handler may destroy the link.
class Link {
 public:
  using OnMessage = std::function<void(Message&)>;
  // `problem` is empty if the peer simply closed. If OnMessage threw, it is the exception's text.
  using OnClosed = std::function<void(const std::string& problem)>;

  Link(EventLoop& loop, Fd socket, OnMessage on_message, OnClosed on_closed,
       uint32_t max_bytes = kMaxMessageBytes);

  // A failure to send shows as the link closing.
  void send(Message message);
  void answer(uint64_t request, Message message);
  // Handles what has arrived, without waiting for the loop's turn.
  void catch_up();

 private:
  void read();
  void write();

  Channel channel_;
  Watch watch_;
  OnMessage on_message_;
  OnClosed on_closed_;
  bool writing_ = false;
  std::shared_ptr<bool> open_ = std::make_shared<bool>(true);
};

}  // namespace envring::server

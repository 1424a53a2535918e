// The trainer's end of a recorder: it hands out the slots of the frame ring, and opens and ends
// clips.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/src/connection.h"

namespace envring::client {

// A recorder has a private server of its own, so it works the same over any vector env.
//
// A clip that fails throws Error, and finish() must then end it. If the recorder has died, the next
// clip starts another.
class Recorder {
 public:
  // `frames` is the file of proto/frames.h. `on_tick` is as a Connection's.
  Recorder(const std::string& server_program, int frames, std::function<void()> on_tick);
  ~Recorder() { close(); }

  // Where the next frame's tiles go. If the ring is full it waits, or with `wait` false gives
  // nothing.
  std::optional<uint64_t> reserve(bool wait);
  // Before a clip's first commit().
  void open(int file, uint32_t tile_width, uint32_t tile_height, uint32_t tiles, uint32_t rows,
            uint32_t columns, double frames_per_second);
  // The reserved slot now holds the frame that has this index in its clip.
  void commit(uint64_t index);
  // Returns when the file is whole.
  void finish();
  // The recorder finishes an open clip and ends.
  void close();

 private:
  void start();
  void send(Message message, bool holds_slot);
  // Reads answers until at most `most` are due. Then throws if any was a failure.
  void settle(size_t most);
  [[noreturn]] void lose();

  std::unique_ptr<Connection> server_;
  Fd frames_;
  std::optional<Channel> channel_;  // empty while there is no recorder
  ForkGuard guard_{[this] {
    frames_.reset();
    if (channel_) channel_->close();
  }};
  uint64_t ring_;
  uint64_t committed_ = 0;
  std::deque<bool> due_;  // for each unanswered message, whether it holds a slot
};

}  // namespace envring::client

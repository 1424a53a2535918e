// The trainer's end of a recorder: it hands out the slots of the frame ring, and opens and ends
// clips.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/src/control/connection.h"
#include "shared/data_plane/batch.h"
#include "shared/data_plane/spill.h"

namespace envring::client {

// A recorder has a private server of its own, so it works the same over any vector env.
//
// A clip that fails throws Error, and finish() must then end it. If the recorder has died, the next
// clip starts another.
class Recorder {
 public:
  // The frames go through the spill file of `batch`, or through a file of its own if that is null.
  // `on_tick` is as a Connection's.
  Recorder(std::string server_program, std::shared_ptr<Batch> batch, std::function<void()> on_tick);
  ~Recorder() { close(); }

  // The file of proto/frames.h.
  int frames() const { return frames_.get(); }
  // Starts a clip.
  void open(int file, const control::OpenClipT& layout);
  // Where the next frame's tiles go. If the ring is full it waits, or with `wait` false gives
  // nothing.
  std::optional<uint64_t> reserve(bool wait);
  // The reserved slot now holds the frame that has this index in its clip.
  void commit(uint64_t index);
  // Returns when the file is whole.
  void finish();
  // The recorder finishes an open clip and ends.
  void close();

 private:
  void start();
  Spill spill();
  void make_ring(uint64_t frame_bytes);
  uint64_t next_slot() const { return ring_.offset + (committed_ % slots_ * frame_bytes_); }
  void send(Message message, bool holds_slot);
  // Reads answers until at most `most` are due. Then throws if any was a failure.
  void settle(size_t most);
  [[noreturn]] void lose();

  std::string server_program_;
  std::function<void()> on_tick_;
  std::unique_ptr<Connection> server_;
  std::shared_ptr<Batch> batch_;
  std::atomic<uint64_t> own_end_ = 0;
  Fd frames_;
  std::optional<Channel> channel_;  // empty while there is no recorder
  ForkGuard guard_{[this] {
    frames_.reset();
    if (channel_) channel_->close();
  }};
  Region ring_;
  uint64_t slots_ = 1;
  uint64_t frame_bytes_ = 0;
  uint64_t committed_ = 0;
  std::deque<bool> due_;  // for each unanswered message, whether it holds a slot
};

}  // namespace envring::client

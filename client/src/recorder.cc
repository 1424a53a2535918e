#include "client/src/recorder.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <utility>

#include "proto/frames.h"
#include "shared/errors.h"

namespace envring::client {
namespace {

// A recorder that gives no answer for this long counts as dead, so that it cannot hang the
// training.
constexpr Nanos kSilenceLimit = 60 * kSecond;

}  // namespace

Recorder::Recorder(std::string server_program, std::shared_ptr<Batch> batch,
                   std::function<void()> on_tick)
    : server_program_(std::move(server_program)),
      on_tick_(std::move(on_tick)),
      batch_(std::move(batch)),
      frames_(batch_ ? duplicate(batch_->spill.get()) : make_memfd("envring-frames")) {
  start();
}

void Recorder::start() {
  if (!frames_) throw Error("the recorder is closed");
  server_.reset();  // which ends a recorder that hangs
  server_ = Connection::to_private_server(server_program_);
  server_->on_tick = on_tick_;
  {
    auto [ours, theirs] = make_socket_pair();
    server_->request(Message(control::StartRecorderT(), std::array{theirs.get(), frames_.get()}),
                     kSilenceLimit);
    channel_.emplace(std::move(ours));
  }
  due_ = {false};
  settle(0);
}

void Recorder::lose() {
  channel_.reset();
  due_.clear();
  throw Error(
      "the recorder died or hangs. The clip plays to its last fragment, and the next one gets a "
      "new recorder");
}

void Recorder::send(Message message, bool holds_slot) {
  if (!channel_) lose();
  try {
    channel_->send(std::move(message));
  } catch (const PeerGone&) {
    lose();
  }
  due_.push_back(holds_slot);
}

void Recorder::settle(size_t most) {
  std::string problem;
  for (Nanos silence = 0; !due_.empty();) {
    std::optional<Message> answer;
    try {
      answer = channel_->poll();
    } catch (const PeerGone&) {
      lose();
    }
    if (answer) {
      due_.pop_front();
      silence = 0;
      if (answer->body.AsFailure() != nullptr && problem.empty())
        problem = answer->body.AsFailure()->text;
    } else if (due_.size() <= most) {
      break;
    } else if (!wait_for_fd(channel_->fd(), POLLIN, kTick)) {
      on_tick_();
      silence += kTick;  // and not the time that has passed, since the job may have been suspended
      if (silence > kSilenceLimit) lose();
    }
  }
  if (!problem.empty()) throw Error(problem);
}

Spill Recorder::spill() { return {frames_.get(), batch_ ? &batch_->header->spill_end : &own_end_}; }

void Recorder::make_ring(uint64_t frame_bytes) {
  spill().give_back(std::exchange(ring_, {}));
  frame_bytes_ = 0;
  // No more than half of the room, since the pool's records need some too.
  for (slots_ = kFrameSlots; slots_ > 1 && !spill().has_room(2 * slots_ * frame_bytes);) --slots_;
  try {
    ring_ = spill().take(slots_ * frame_bytes);
  } catch (const std::system_error& error) {
    throw Error(error.what());
  }
  frame_bytes_ = frame_bytes;
}

std::optional<uint64_t> Recorder::reserve(bool wait) {
  if (!channel_) lose();
  settle(wait ? slots_ - 1 : due_.size());
  if (std::cmp_greater_equal(std::ranges::count(due_, true), slots_)) return std::nullopt;
  return next_slot();
}

void Recorder::open(int file, const control::OpenClipT& layout) {
  if (!frames_) throw Error("the recorder is closed");
  const uint64_t frame_bytes = uint64_t{3} * layout.tile_width * layout.tile_height * layout.tiles;
  if (frame_bytes != frame_bytes_) make_ring(frame_bytes);
  // It waits for the answer, so that a recorder that has died since the last clip costs no frame.
  const auto open_clip = [&] {
    send(Message(layout, {&file, 1}), false);
    settle(0);
  };
  try {
    open_clip();
  } catch (const Error&) {
    if (channel_) throw;
    start();
    open_clip();
  }
}

void Recorder::commit(uint64_t index) {
  control::FrameT frame;
  frame.offset = next_slot();
  ++committed_;
  frame.index = index;
  send(Message(frame), true);
}

void Recorder::finish() {
  if (!channel_ || guard_.forked()) return;
  send(Message(control::CloseClipT()), false);
  settle(0);
}

void Recorder::close() {
  channel_.reset();
  due_.clear();
  server_.reset();  // waits for the recorder
  if (frames_) spill().give_back(ring_);
  frames_.reset();
  batch_.reset();
}

}  // namespace envring::client

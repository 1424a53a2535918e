#include "client/src/recorder.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "proto/frames.h"
#include "shared/errors.h"

namespace envring::client {
namespace {

// A recorder that gives no answer for this long counts as dead, so that it cannot hang the
// training.
constexpr Nanos kSilenceLimit = 60 * kSecond;

}  // namespace

// The ring is picked at random, since several recorders may share a pool's file.
Recorder::Recorder(const std::string& server_program, int frames, std::function<void()> on_tick)
    : server_(Connection::to_private_server(server_program)),
      frames_(duplicate(frames)),
      ring_(kFirstFrameRing +
            (std::random_device("/dev/urandom")() % kFrameRings * kFrameRingBytes)) {
  server_->on_tick = std::move(on_tick);
  start();
}

void Recorder::start() {
  if (!server_ || guard_.forked()) throw Error("the recorder is closed");
  {
    auto [ours, theirs] = make_socket_pair();
    server_->request(Message(control::StartRecorderT(), std::array{theirs.get(), frames_.get()}));
    channel_.emplace(std::move(ours));
  }
  due_ = {false};
  try {
    settle(0);
  } catch (const Error&) {
    if (channel_) throw;
    throw Error(
        "the recorder could not start. If it says that a library is missing, install FFmpeg's "
        "(on Debian: apt install ffmpeg), and install envring again.");
  }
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
  for (Nanos deadline = now() + kSilenceLimit; !due_.empty();) {
    std::optional<Message> answer;
    try {
      answer = channel_->poll();
    } catch (const PeerGone&) {
      lose();
    }
    if (answer) {
      due_.pop_front();
      deadline = now() + kSilenceLimit;
      if (answer->body.AsFailure() != nullptr && problem.empty())
        problem = answer->body.AsFailure()->text;
    } else if (due_.size() <= most) {
      break;
    } else if (!wait_for_fd(channel_->fd(), POLLIN, kTick)) {
      server_->on_tick();
      if (now() > deadline) lose();
    }
  }
  if (!problem.empty()) throw Error(problem);
}

std::optional<uint64_t> Recorder::reserve(bool wait) {
  if (!channel_) start();
  settle(wait ? kFrameSlots - 1 : due_.size());
  if (std::cmp_greater_equal(std::ranges::count(due_, true), kFrameSlots)) return std::nullopt;
  return ring_ + (committed_ % kFrameSlots * kFrameStride);
}

void Recorder::open(int file, uint32_t tile_width, uint32_t tile_height, uint32_t tiles,
                    uint32_t rows, uint32_t columns, double frames_per_second) {
  control::OpenClipT layout;
  layout.tile_width = tile_width;
  layout.tile_height = tile_height;
  layout.tiles = tiles;
  layout.rows = rows;
  layout.columns = columns;
  layout.frames_per_second = frames_per_second;
  send(Message(layout, {&file, 1}), false);
}

void Recorder::commit(uint64_t index) {
  control::FrameT frame;
  frame.offset = ring_ + (committed_++ % kFrameSlots * kFrameStride);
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
  if (frames_) punch_hole(frames_.get(), ring_, kFrameRingBytes);
  frames_.reset();
}

}  // namespace envring::client

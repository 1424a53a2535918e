#include "server/recorder/encoder.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "shared/errors.h"

namespace envring::recorder {
namespace {

// Frames travel as IVF, the simplest container that gives each frame a time. It is little-endian,
// as are the processors that envring runs on.
struct FileHeader {
  std::array<char, 4> signature = {'D', 'K', 'I', 'F'};
  uint16_t version = 0;
  uint16_t size = 32;
  std::array<char, 4> format = {'R', 'G', 'B', 24};
  uint16_t width = 0;
  uint16_t height = 0;
  uint32_t rate_frames = 0;
  uint32_t rate_seconds = 0;
  uint64_t unused = 0;
};
struct [[gnu::packed]] FrameHeader {
  uint32_t size;
  uint64_t index;
};
static_assert(sizeof(FileHeader) == 32 && sizeof(FrameHeader) == 12);

constexpr size_t kLargestPipe = 1 << 20;  // that Linux gives a user by default

template <class Header>
std::string_view bytes_of(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof(header)};
}

// The text must be the same for each clip, since a cause is reported only once.
std::string cause_in(const std::string& log, int status) {
  for (const int error : {ENOSPC, EDQUOT, EFBIG}) {
    const std::string cause = std::strerror(error);
    if (log.find(cause) == std::string::npos) continue;
    return "writing failed: " + cause +
           (error == EFBIG ? limit_behind(error)
                           : ". Free some space, or record to another folder");
  }
  const std::string line = log.substr(0, log.find('\n'));
  const size_t tag = line.rfind("] ");  // "[libx264 @ ADDRESS] "
  return "ffmpeg " + describe_exit(status) + (line.empty() ? "" : ": ") +
         (tag == std::string::npos ? line : line.substr(tag + 2));
}

}  // namespace

Encoder::Encoder(const control::OpenClipT& clip, Fd file, uint16_t width, uint16_t height) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("pipe");
  Fd theirs(ends[0]);
  pipe_ = Fd(ends[1]);
  // So that a frame takes one wake-up. A refusal only costs time.
  fcntl(pipe_.get(), F_SETPIPE_SZ,
        static_cast<int>(std::min(size_t{3} * width * height, kLargestPipe)));
  ffmpeg_ = Process::spawn(clip.command, std::array{theirs.get(), file.get()}, log_.get());
  theirs.reset();
  send(bytes_of(FileHeader{.width = width,
                           .height = height,
                           .rate_frames = clip.rate_frames,
                           .rate_seconds = clip.rate_seconds}));
}

void Encoder::add(std::string_view rgb, uint64_t index) {
  send(bytes_of(FrameHeader{static_cast<uint32_t>(rgb.size()), index}));
  send(rgb);
}

void Encoder::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(pipe_.get(), bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<size_t>(written));
    } else if (errno != EINTR) {
      finish();
      throw std::runtime_error("ffmpeg ended before the clip did");
    }
  }
}

void Encoder::finish() {
  pipe_.reset();
  while (!ffmpeg_.wait(kSecond)) {  // the trainer gives up on a recorder that hangs
  }
  const int status = ffmpeg_.status().value_or(0);
  if (status == 0) return;
  std::string log(4096, '\0');
  log.resize(read_at(log_.get(), 0, log));
  throw std::runtime_error(cause_in(log, status));
}

}  // namespace envring::recorder

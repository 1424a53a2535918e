#include "shared/system/fd.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "shared/errors.h"

namespace envring {

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    reset();
    fd_ = other.release();
  }
  return *this;
}

void Fd::reset() {
  if (fd_ >= 0) close(release());
}

Fd checked_fd(int result, const char* what) {
  if (result < 0) throw_errno(what);
  return Fd(result);
}

Fd duplicate(int fd) { return checked_fd(fcntl(fd, F_DUPFD_CLOEXEC, 3), "dup"); }

Fd make_memfd(const char* name) {
  return checked_fd(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "memfd_create");
}

std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw_errno("socketpair");
  }
  return {Fd(ends[0]), Fd(ends[1])};
}

void write_at(int fd, uint64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(fd, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) throw_errno("writing to shared memory");
    bytes.remove_prefix(written);
    offset += written;
  }
}

size_t read_at(int fd, uint64_t offset, std::span<char> buffer) {
  size_t done = 0;
  while (done < buffer.size()) {
    const ssize_t got =
        pread(fd, buffer.data() + done, buffer.size() - done, static_cast<off_t>(offset + done));
    if (got < 0 && errno == EINTR) continue;
    if (got < 0) throw_errno("reading from shared memory");
    if (got == 0) break;
    done += got;
  }
  return done;
}

bool punch_hole(int fd, uint64_t offset, uint64_t length) {
  return fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
                   static_cast<off_t>(length)) == 0;
}

void fill_standard_streams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) >= 0) continue;
    Fd nothing(open("/dev/null", O_RDWR));
    if (nothing.get() <= STDERR_FILENO) nothing.release();
  }
}

std::string read_file(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  std::array<char, 4096> buffer{};
  ssize_t got = 0;
  while (file && (got = read(file.get(), buffer.data(), buffer.size())) > 0) {
    content.append(buffer.data(), got);
  }
  return content;
}

bool wait_for_fd(int fd, int16_t events, Nanos timeout) {
  pollfd entry{fd, events, 0};
  timeout = std::max<Nanos>(timeout, 0);
  const timespec limit{timeout / kSecond, timeout % kSecond};
  return ppoll(&entry, 1, timeout == kNever ? nullptr : &limit, nullptr) > 0;
}

}  // namespace envring

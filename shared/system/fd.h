// The owner of a file descriptor, and the ways to get one.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "shared/system/clock.h"

namespace envring {

class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd() { reset(); }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  int release() { return std::exchange(fd_, -1); }
  void reset();

 private:
  int fd_ = -1;
};

// Everything below is close-on-exec, and throws std::system_error.

// Takes the result of a system call that makes a descriptor.
Fd checked_fd(int result, const char* what);
Fd duplicate(int fd);
Fd make_memfd(const char* name);
std::pair<Fd, Fd> make_socket_pair();

void write_at(int fd, uint64_t offset, std::string_view bytes);
// Returns fewer bytes than asked for only at the end of the file.
size_t read_at(int fd, uint64_t offset, std::span<char> buffer);
// Gives the pages of that part of a memfd back to the system, and says whether it could.
bool punch_hole(int fd, uint64_t offset, uint64_t length);
// Opens /dev/null as each standard stream that is closed. Otherwise a socket of ours would get its
// number, and whatever is printed would go there.
void fill_standard_streams();
// The whole file, or nothing if it cannot be read.
std::string read_file(const std::string& path);

// Whether `fd` got one of poll()'s `events`, or was hung up on, before the timeout or a signal.
bool wait_for_fd(int fd, int16_t events, Nanos timeout);

}  // namespace envring

// The errors that the client and the server use internally.
#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace envring {

// A peer sent or wrote something that the protocol does not allow.
class ProtocolError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The process at the other end of a socket is gone.
class PeerGone : public std::runtime_error {
 public:
  PeerGone() : std::runtime_error("the peer closed its socket") {}
};

// A pool needs more memory than there is.
class TooLarge : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What to add to the text of an error that one of the process's limits has caused.
constexpr const char* limit_behind(int error) {
  if (error == EFBIG) return " (raise the limit on file size, `ulimit -f`)";
  if (error == EMFILE || error == ETOOMANYREFS)
    return " (raise the limit on open files, `ulimit -n`)";
  return "";
}

[[noreturn]] inline void throw_errno(const std::string& what, int error = errno) {
  throw std::system_error(error, std::generic_category(), what + limit_behind(error));
}

}  // namespace envring

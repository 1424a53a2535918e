// The owner of the daemon's socket file, and of the lock that says that its daemon is alive.
#pragma once

#include <string>

#include "shared/system/fd.h"

namespace envring::server {

class DaemonSocket {
 public:
  // Makes the directory if it is missing, and replaces a dead daemon's socket. Throws
  // std::runtime_error if another user could enter the directory, or a daemon is running there.
  explicit DaemonSocket(std::string path);
  ~DaemonSocket();

  int fd() const { return listener_.get(); }

 private:
  std::string path_;
  Fd lock_;  // the kernel releases it however we end
  Fd listener_;
};

}  // namespace envring::server

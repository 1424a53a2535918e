#include "server/daemon/daemon_socket.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <stdexcept>
#include <utility>

#include "shared/errors.h"
#include "shared/system/address.h"

namespace envring::server {
namespace {

void make_private_directory(const std::filesystem::path& directory) {
  std::filesystem::create_directories(directory.parent_path());
  if (mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST)
    throw_errno("making " + directory.string());
  struct stat info{};
  if (stat(directory.c_str(), &info) != 0) throw_errno(directory);
  if (info.st_uid != geteuid() || (info.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    throw std::runtime_error(
        "the socket's directory " + directory.string() +
        " is another user's, or others can write to it. A pool runs its client's "
        "code, so put the socket in a directory of your own (chmod 700).");
  }
}

Fd take_lock(const std::string& path, const std::string& socket) {
  while (true) {
    Fd lock = checked_fd(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600),
                         path.c_str());
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
      throw std::runtime_error("a daemon is already running at " + socket + " (pid " +
                               read_file(path) +
                               "). End it with `envring stop`, or use another socket.");
    }
    // A daemon that was ending may have removed the file between our open and our lock.
    struct stat info{};
    if (fstat(lock.get(), &info) != 0 || ftruncate(lock.get(), 0) != 0) throw_errno(path);
    if (info.st_nlink == 0) continue;
    write_at(lock.get(), 0, std::to_string(getpid()));
    return lock;
  }
}

}  // namespace

DaemonSocket::DaemonSocket(std::string path) : path_(std::move(path)) {
  if (path_.starts_with('@')) throw std::runtime_error("the daemon's socket must be a file");
  make_private_directory(std::filesystem::absolute(path_).parent_path());
  struct stat info{};
  if (lstat(path_.c_str(), &info) == 0 && !S_ISSOCK(info.st_mode)) {
    throw std::runtime_error(path_ + " exists and is not a socket. Choose another path.");
  }
  lock_ = take_lock(path_ + ".lock", path_);
  unlink(path_.c_str());
  const mode_t mask = umask(0177);
  try {
    listener_ = listen_at(path_);
  } catch (const std::system_error&) {
    unlink((path_ + ".lock").c_str());
    throw;
  }
  umask(mask);
}

DaemonSocket::~DaemonSocket() {
  unlink(path_.c_str());
  unlink((path_ + ".lock").c_str());
}

}  // namespace envring::server

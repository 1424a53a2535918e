#include "shared/system/address.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <set>
#include <sstream>
#include <stdexcept>

#include "shared/errors.h"

namespace envring {
namespace {

std::string private_prefix() { return "@envring/" + std::to_string(geteuid()) + "/"; }

// Makes a socket, and calls bind() or connect() on it.
Fd open_socket(const std::string& address, int (*use)(int, const sockaddr*, socklen_t)) {
  sockaddr_un name{};
  name.sun_family = AF_UNIX;
  if (address.empty() || address.size() >= sizeof name.sun_path) {
    throw std::system_error(ENAMETOOLONG, std::generic_category(),
                            "the socket's path '" + address + "' must have 1 to 107 bytes");
  }
  address.copy(name.sun_path, address.size());
  if (address[0] == '@') name.sun_path[0] = '\0';
  Fd fd = checked_fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket");
  const socklen_t size = offsetof(sockaddr_un, sun_path) + address.size();
  if (use(fd.get(), reinterpret_cast<const sockaddr*>(&name), size) != 0) throw_errno(address);
  return fd;
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string daemon_address() {
  if (std::string chosen = variable("ENVRING_SOCKET"); !chosen.empty()) return chosen;
  // Not $XDG_RUNTIME_DIR, which differs between a login and a batch job, and goes at logout.
  return "/tmp/envring-" + std::to_string(geteuid()) + "/envring.sock";
}

std::string new_private_address() {
  // The random part keeps servers in different PID namespaces apart.
  uint32_t unique = 0;
  if (getentropy(&unique, sizeof unique) != 0) throw_errno("getentropy");
  return private_prefix() + std::to_string(getpid()) + "-" + std::to_string(unique);
}

std::vector<std::string> private_addresses() {
  const std::string prefix = private_prefix();
  std::set<std::string> found;
  std::istringstream words(read_file("/proc/net/unix"));
  for (std::string word; words >> word;) {
    if (word.starts_with(prefix)) found.insert(word);
  }
  return {found.begin(), found.end()};
}

Fd listen_at(const std::string& address) {
  Fd fd = open_socket(address, bind);
  if (listen(fd.get(), SOMAXCONN) != 0) throw_errno(address);
  return fd;
}

Fd connect_to(const std::string& address) {
  Fd fd = open_socket(address, connect);
  if (const uid_t owner = peer_of(fd.get()).uid; owner != geteuid()) {
    throw std::runtime_error("the server at " + address + " belongs to user " +
                             std::to_string(owner) + ", and you are user " +
                             std::to_string(geteuid()) +
                             ". A pool runs its client's code, so both must be the same user.");
  }
  return fd;
}

Peer peer_of(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0)
    throw_errno("SO_PEERCRED");
  return {credentials.pid, credentials.uid};
}

}  // namespace envring

// Where servers listen, and how their owner, and nobody else, reaches them.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "shared/system/fd.h"

namespace envring {

// $ENVRING_SOCKET, or envring.sock in a directory of this user's own.
std::string daemon_address();

// A private server listens in the abstract namespace, written with a leading '@', so that it
// leaves no file however it ends.
std::string new_private_address();
std::vector<std::string> private_addresses();

// listen_at() and connect_to() throw std::system_error.
Fd listen_at(const std::string& address);
// Also throws std::runtime_error if another user is listening there.
Fd connect_to(const std::string& address);

struct Peer {
  pid_t pid = 0;  // zero if the peer is in a PID namespace that we cannot see
  uid_t uid = 0;
};
Peer peer_of(int socket);

}  // namespace envring

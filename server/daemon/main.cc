// envring-server. A client starts it with --private.
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>

#include "server/daemon/server.h"
#include "shared/address.h"
#include "shared/log.h"

int main() {
  using namespace envring;  // NOLINT(google-build-using-namespace)
  std::signal(SIGPIPE, SIG_IGN);
  log::start("warn", "");
  server::EventLoop loop;
  const Fd listener = listen_at(new_private_address());
  server::Server server(loop, {.is_private = true});
  server.add_client(Fd(kFirstInheritedFd), true);
  server.accept_from(listener.get());
  loop.run();
}

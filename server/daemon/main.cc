// envring-server: the daemon, or with --private the server that a client starts for itself.
#include <fcntl.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <string_view>

#include "server/daemon/daemon_socket.h"
#include "server/daemon/flags.h"
#include "server/daemon/init.h"
#include "shared/errors.h"
#include "shared/system/address.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/job_signals.h"
#include "shared/system/log.h"

namespace envring::server {
namespace {

void run_private() {
  shield();
  // Check the limit first, since an error in starting the event loop would not reach the trainer.
  constexpr rlim_t kFewestFds = 16;
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < kFewestFds) {
    Channel trainer{Fd(kFirstInheritedFd)};
    return trainer.send(Message::event(
        failure(control::Fault::Other,
                std::string("envring's server has too few descriptors") + limit_behind(EMFILE))));
  }
  log::start("warn", "");
  EventLoop loop;
  const Fd listener = listen_at(new_private_address());
  Server server(loop, {.is_private = true});
  server.add_client(Fd(kFirstInheritedFd), true);
  server.run(listener.get());
}

void run_daemon(Config config) {
  close_timeout();  // a bad value must stop the daemon now, and not when a pool closes
  fill_standard_streams();
  std::signal(SIGXFSZ, SIG_IGN);
  leave_init_behind();
  log::start(config.log_level, config.log_file);
  EventLoop loop;
  loop.catch_termination();
  const DaemonSocket socket(config.socket);
  Server server(loop, config.server);
  for (PoolConfig& pool : config.pools)
    server.add_pool(std::move(pool.request), Fd(), pool.idle_timeout);
  log::info("listening at " + config.socket);
  server.run(socket.fd());
}

}  // namespace
}  // namespace envring::server

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  // Each worker costs us two descriptors, and several more while it starts.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
  try {
    if (argc == 2 && std::string_view(argv[1]) == "--private") {
      fcntl(envring::kFirstInheritedFd, F_SETFD, FD_CLOEXEC);
      envring::server::run_private();
    } else {
      envring::server::run_daemon(envring::server::parse_flags(argc, argv));
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "envring: %s\n", error.what());
    return 1;
  }
  return 0;
}

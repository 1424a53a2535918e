#include "server/daemon/init.h"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "shared/errors.h"

namespace envring::server {

void leave_init_behind() {
  if (getpid() != 1) return;
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGTERM, SIGINT, SIGHUP}) sigaddset(&watched, number);
  sigprocmask(SIG_BLOCK, &watched, &before);
  const pid_t server = fork();
  if (server < 0) throw_errno("fork");
  if (server == 0) {
    setpgid(0, 0);  // or Ctrl-C would reach the server twice: directly, and through its parent
    sigprocmask(SIG_SETMASK, &before, nullptr);
    return;
  }
  while (true) {
    const int number = sigwaitinfo(&watched, nullptr);
    if (number > 0 && number != SIGCHLD) kill(server, number);
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == server) _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
  }
}

}  // namespace envring::server

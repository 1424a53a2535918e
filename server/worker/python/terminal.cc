#include "server/worker/python/terminal.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace envring::worker::terminal {
namespace {

// A signal handler uses all of these.
std::atomic<pid_t> worker = 0;
std::atomic<pid_t> trainers = 0;
std::atomic<std::atomic<uint32_t>*> debugging = nullptr;
std::atomic<bool> borrowed = false;
std::atomic<int> turn = -1;  // the terminal, open, with our lock on it

struct sigaction before_lending{};  // what SIGINT does while our group is not in the foreground

void report(uint32_t value) {
  if (std::atomic<uint32_t>* flag = debugging.load()) flag->store(value);
}

// Every terminal is /dev/tty to its session, so each session locks a byte of its own.
int lock_turn(int16_t type) {
  flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = getsid(0), .l_len = 1};
  return fcntl(turn, F_OFD_SETLKW, &lock);
}

// Waits for this worker's turn at the terminal. Returns false if there is no terminal to wait for,
// or this worker has it already.
bool take_turn() {
  if (borrowed.exchange(true)) return false;
  report(1);
  if (getpid() != worker) return false;
  turn = open("/dev/tty", O_RDWR | O_CLOEXEC);
  if (turn >= 0) lock_turn(F_WRLCK);
  return turn >= 0;
}

bool has_children() {
  siginfo_t info{};
  return waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT) == 0;
}

void leave_foreground() {
  if (tcgetpgrp(turn) != worker) return;
  tcsetpgrp(turn, trainers);
  sigaction(SIGINT, &before_lending, nullptr);
}

// SIGTTIN has stopped the programs that the env runs, and one of them may be the reader. They
// cannot be moved to the trainer's group, so our group takes its place in the foreground.
void lend_to_group() {
  if (tcgetpgrp(turn) == trainers) {
    struct sigaction pass_on{};
    pass_on.sa_flags = SA_RESTART;
    pass_on.sa_handler = [](int) {
      leave_foreground();
      kill(-trainers, SIGINT);  // pass Ctrl-C on to the trainer
    };
    sigaction(SIGINT, &pass_on, &before_lending);
    tcsetpgrp(turn, worker);
  }
  kill(-worker, SIGCONT);
}

// Handles a read of the terminal from the background. The read starts again afterwards.
void on_background_read(int /*signal*/) {
  const int saved = errno;
  if (getpid() == worker && !borrowed) {
    if (!has_children()) {
      borrow();
    } else if (take_turn()) {
      lend_to_group();
    }
  } else {
    // The trainer is in the background too, or this is a fork of the env's. `fg` continues us.
    std::raise(SIGSTOP);
  }
  errno = saved;
}

}  // namespace

void share_with(pid_t trainer_group) {
  worker = getpid();
  trainers = trainer_group;
  struct sigaction action{};
  action.sa_handler = on_background_read;
  action.sa_flags = SA_RESTART;
  sigaction(SIGTTIN, &action, nullptr);
}

void report_to(std::atomic<uint32_t>* flag) { debugging = flag; }

void borrow() {
  if (take_turn()) setpgid(0, trainers);
}

void give_back() {
  if (!borrowed.load(std::memory_order_relaxed)) return;
  if (turn >= 0) {
    leave_foreground();
    setpgid(0, 0);
    lock_turn(F_UNLCK);
    close(turn.exchange(-1));
  }
  report(0);
  borrowed = false;
}

}  // namespace envring::worker::terminal

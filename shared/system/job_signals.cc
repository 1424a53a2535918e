#include "shared/system/job_signals.h"

#include <unistd.h>

#include "shared/system/fd.h"

namespace envring {
namespace {

constexpr int kMeantForYou = 0x656e76;

volatile sig_atomic_t shielded = 0;

// The job's signals get a handler, since SIG_IGN would pass to the programs that an env runs.
void absorb(int number, siginfo_t* sender, void* /*context*/) {
  const bool meant = sender->si_code == SI_QUEUE && sender->si_value.sival_int == kMeantForYou;
  if (getpid() == shielded && !meant) return;
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

sigset_t job_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kJobSignals) sigaddset(&signals, number);
  return signals;
}

void shield() {
  fill_standard_streams();
  std::signal(SIGXFSZ, SIG_IGN);
  shielded = getpid();
  struct sigaction action{};
  action.sa_sigaction = absorb;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : kJobSignals) {
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    if (inherited.sa_handler != SIG_IGN) sigaction(number, &action, nullptr);
  }
  const sigset_t signals = job_signals();
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
}

bool terminate_process(pid_t pid) {
  return sigqueue(pid, SIGTERM, {.sival_int = kMeantForYou}) == 0;
}

}  // namespace envring

#include "server/worker/last_words.h"

#include <execinfo.h>

#include <array>
#include <csignal>

#include "proto/signals.h"

namespace envring::worker {
namespace {

volatile sig_atomic_t words = -1;

void write_stack(int /*signal*/) {
  std::array<void*, 24> frames{};
  const int count = backtrace(frames.data(), frames.size());
  // The first two frames are this handler and the kernel's return to it.
  if (count > 2) backtrace_symbols_fd(frames.data() + 2, count - 2, words);
}

void write_stack_and_die(int number) {
  write_stack(number);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void install_last_words(int fd) {
  words = fd;
  // The first call loads the unwinder, which a signal handler must not do.
  std::array<void*, 1> frame{};
  backtrace(frame.data(), frame.size());
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    std::signal(number, write_stack_and_die);
  }
  std::signal(kTraceSignal, write_stack);
}

}  // namespace envring::worker

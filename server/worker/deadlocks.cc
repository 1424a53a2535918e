#include "server/worker/deadlocks.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <sstream>

#include "proto/signals.h"
#include "shared/system/fd.h"

namespace envring::worker {
namespace {

// This many looks take long enough that an env which waits for an alarm is not killed.
constexpr int kLooksToBeSure = 5;

// Whether a line of /proc/PID/task/TID/syscall shows a wait on a private futex with no timeout.
bool is_endless_wait(const std::string& call) {
  int64_t number = -1;
  uint64_t address = 0;
  uint64_t operation = 0;
  uint64_t value = 0;
  uint64_t timeout = 1;
  std::istringstream(call) >> number >> std::hex >> address >> operation >> value >> timeout;
  return number == SYS_futex && (operation & FUTEX_PRIVATE_FLAG) != 0 && timeout == 0;
}

// If all of the process's threads are in endless waits, a text that changes whenever one of them
// runs. Otherwise an empty text.
std::string endless_waits(pid_t pid) {
  std::string waits;
  std::error_code gone;
  const std::string threads = "/proc/" + std::to_string(pid) + "/task";
  for (std::filesystem::directory_iterator thread(threads, gone), end; !gone && thread != end;
       thread.increment(gone)) {
    const std::string call = read_file(thread->path() / "syscall");
    if (!is_endless_wait(call)) return "";
    waits += call + read_file(thread->path() / "schedstat");
  }
  return waits;
}

}  // namespace

void Deadlocks::check() {
  if (suspects_.empty() || now() < next_look_) return;
  next_look_ = now() + (900 * kMillisecond);
  for (auto& [pid, suspect] : suspects_) {
    if (suspect.looks == kLooksToBeSure) {
      kill(pid, SIGKILL);
      continue;
    }
    const std::string waits = endless_waits(pid);
    suspect = {waits, !waits.empty() && waits == suspect.waits ? suspect.looks + 1 : 0};
    if (suspect.looks == kLooksToBeSure) kill(pid, kTraceSignal);
  }
}

bool Deadlocks::forget(pid_t pid) {
  const auto suspect = suspects_.extract(pid);
  return suspect && suspect.mapped().looks == kLooksToBeSure;
}

}  // namespace envring::worker

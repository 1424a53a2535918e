#include "shared/system/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <thread>
#include <utility>

#include "shared/errors.h"
#include "shared/system/fd.h"
#include "shared/system/job_signals.h"

namespace envring {
namespace {

std::vector<char*> c_strings(const std::vector<std::string>& argv) {
  std::vector<char*> pointers;
  pointers.reserve(argv.size() + 1);
  for (const std::string& argument : argv) pointers.push_back(const_cast<char*>(argument.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// Copies above every inherited number, so that placing one cannot overwrite another.
std::vector<Fd> moved_clear(std::span<const int> fds) {
  std::vector<Fd> copies;
  for (const int fd : fds) {
    const int lowest = kFirstInheritedFd + static_cast<int>(fds.size());
    copies.push_back(checked_fd(fcntl(fd, F_DUPFD_CLOEXEC, lowest), "dup"));
  }
  return copies;
}

std::string signal_name(int number) {
  static const std::map<int, const char*> names = {
      {SIGABRT, "SIGABRT"}, {SIGALRM, "SIGALRM"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGHUP, "SIGHUP"},   {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"},   {SIGKILL, "SIGKILL"},
      {SIGPIPE, "SIGPIPE"}, {SIGQUIT, "SIGQUIT"}, {SIGSEGV, "SIGSEGV"}, {SIGSYS, "SIGSYS"},
      {SIGTERM, "SIGTERM"}, {SIGTRAP, "SIGTRAP"}, {SIGUSR1, "SIGUSR1"}, {SIGUSR2, "SIGUSR2"},
      {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}};
  const auto found = names.find(number);
  return found != names.end() ? found->second : "signal " + std::to_string(number);
}

}  // namespace

Process::Process(Process&& other) noexcept
    : pid_(std::exchange(other.pid_, 0)), parent_(other.parent_), status_(other.status_) {}

Process& Process::operator=(Process&& other) noexcept {
  std::swap(pid_, other.pid_);
  std::swap(parent_, other.parent_);
  std::swap(status_, other.status_);
  return *this;
}

Process::~Process() {
  if (wait(0)) return;
  kill(pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

Process Process::spawn(const std::vector<std::string>& argv, std::span<const int> fds,
                       std::optional<int> log) {
  const std::vector<Fd> copies = moved_clear(fds);
  const std::vector<char*> arguments = c_strings(argv);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (log) posix_spawn_file_actions_adddup2(&actions, *log, STDERR_FILENO);
  int next = kFirstInheritedFd;
  for (const Fd& copy : copies) posix_spawn_file_actions_adddup2(&actions, copy.get(), next++);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals = job_signals();
  if (log) sigaddset(&signals, SIGXFSZ);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  pid_t pid = 0;
  const int error =
      posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw_errno("starting " + argv[0], error);

  Process process;
  process.pid_ = pid;
  process.parent_ = getpid();
  return process;
}

bool Process::wait(Nanos timeout) {
  // Polled, because old kernels have no pidfd and a library cannot take over SIGCHLD.
  const Nanos deadline = now() + timeout;
  Nanos pause = 100 * kMicrosecond;
  while (pid_ != 0 && parent_ == getpid()) {
    int status = 0;
    const pid_t result = waitpid(pid_, &status, WNOHANG);
    if (result > 0) status_ = status;
    if (result != 0) break;
    if (now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::nanoseconds(pause));
    pause = std::min(2 * pause, 10 * kMillisecond);
  }
  pid_ = 0;
  return true;
}

void exec_program(const std::vector<std::string>& argv, std::span<const int> fds) {
  const std::vector<Fd> copies = moved_clear(fds);
  int next = kFirstInheritedFd;
  for (const Fd& copy : copies) dup2(copy.get(), next++);
  execvp(argv[0].c_str(), c_strings(argv).data());
  std::perror(("envring: cannot run " + argv[0]).c_str());
  _exit(127);
}

std::string describe_exit(int status) {
  if (WIFSIGNALED(status)) return "was killed by " + signal_name(WTERMSIG(status));
  return "exited with status " + std::to_string(WEXITSTATUS(status));
}

std::string beside_this_program(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

}  // namespace envring

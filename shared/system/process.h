// The owner of a child process.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "shared/system/clock.h"

namespace envring {

// The descriptors passed to a child get consecutive numbers from this one.
inline constexpr int kFirstInheritedFd = 3;

class Process {
 public:
  Process() = default;
  Process(Process&& other) noexcept;
  Process& operator=(Process&& other) noexcept;
  // Kills and reaps the child if it still runs.
  ~Process();

  // Starts a program in a session of its own, so that the terminal's Ctrl-C does not reach it.
  // A program of ours must call shield(). Another gets a `log` for its standard error, and keeps
  // the job's signals and SIGXFSZ blocked, which shields it as well.
  static Process spawn(const std::vector<std::string>& argv, std::span<const int> fds,
                       std::optional<int> log = std::nullopt);

  pid_t pid() const { return pid_; }
  // Whether the child has ended and is reaped.
  bool wait(Nanos timeout);
  // How it ended, if that is known.
  std::optional<int> status() const { return status_; }

 private:
  pid_t pid_ = 0;
  pid_t parent_ = 0;  // a fork of the owner must leave the child alone
  std::optional<int> status_;
};

// In a child that has just forked: gives `fds` their inherited numbers and runs the program.
[[noreturn]] void exec_program(const std::vector<std::string>& argv, std::span<const int> fds);

// "was killed by SIGSEGV" or "exited with status 3", for a status from waitpid().
std::string describe_exit(int status);

// The file called `name` in the directory of the running program.
std::string beside_this_program(const std::string& name);

}  // namespace envring

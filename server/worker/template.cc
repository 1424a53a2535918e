#include "server/worker/template.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <iterator>
#include <map>
#include <sstream>
#include <utility>

#include "proto/signals.h"
#include "server/worker/deadlocks.h"
#include "shared/errors.h"
#include "shared/system/channel.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/job_signals.h"
#include "shared/system/machine.h"
#include "shared/system/process.h"

namespace envring::worker {
namespace {

std::vector<pid_t> own_children() {
  const std::string self = std::to_string(getpid());
  std::istringstream listed(read_file("/proc/" + self + "/task/" + self + "/children"));
  return {std::istream_iterator<pid_t>(listed), {}};
}

// Makes SIGCHLD readable. A signalfd would miss it, since an imported library's threads may take
// it.
class ChildSignal {
 public:
  ChildSignal() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) throw_errno("pipe");
    read_end_ = Fd(ends[0]);
    write_end_ = Fd(ends[1]);
    target = write_end_.get();
    struct sigaction action{};
    action.sa_flags = SA_RESTART;
    action.sa_handler = [](int) {
      const int saved = errno;
      [[maybe_unused]] const ssize_t ignored = write(target, "", 1);
      errno = saved;
    };
    sigaction(SIGCHLD, &action, &before_);
  }
  ChildSignal(const ChildSignal&) = delete;
  ChildSignal& operator=(const ChildSignal&) = delete;
  ~ChildSignal() { sigaction(SIGCHLD, &before_, nullptr); }

  int fd() const { return read_end_.get(); }
  void drain() const {
    std::array<char, 256> bytes{};
    while (read(fd(), bytes.data(), bytes.size()) > 0) {
    }
  }

 private:
  static inline volatile sig_atomic_t target = -1;
  struct sigaction before_{};
  Fd read_end_;
  Fd write_end_;
};

class Template {
 public:
  Template(Fd socket, const TemplateOptions& options)
      : channel_(std::move(socket)), options_(options) {
    // Processes that an env starts and abandons become our children, so that we can end them.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }

  std::optional<WorkerFds> run() {
    try {
      while (true) {
        std::array<pollfd, 2> events{{{channel_.fd(), POLLIN, 0}, {children_.fd(), POLLIN, 0}}};
        poll(events.data(), events.size(), options_.ends_deadlocks ? 1000 : -1);
        deadlocks_.check();
        for (control::ExitedT& exited : reap()) channel_.send(Message(exited));
        while (std::optional<Message> message = channel_.poll()) {
          if (std::optional<WorkerFds> forked = handle(*message)) return forked;
        }
      }
    } catch (const PeerGone&) {
      end_all();
    }
    return std::nullopt;
  }

 private:
  std::optional<WorkerFds> handle(Message& message) {
    if (const control::SpawnT* request = message.body.AsSpawn())
      return spawn(*request, message.fds);
    if (const control::SignalT* request = message.body.AsSignal()) {
      for (const auto& [pid, id] : workers_) {
        if (id == request->id) kill(pid, request->number);
      }
    } else if (message.body.AsMeasure() != nullptr) {
      control::MeasuredT answer;
      for (const auto& [pid, id] : workers_) {
        control::UsageT& usage = *answer.workers.emplace_back(std::make_unique<control::UsageT>());
        usage.id = id;
        usage.rss_bytes = resident_bytes(pid);
        usage.open_fds = open_fd_count(pid);
      }
      channel_.send(Message(std::move(answer)));
    }
    return std::nullopt;
  }

  std::optional<WorkerFds> spawn(const control::SpawnT& request, std::vector<Fd>& fds) {
    if (fds.size() != 2 && fds.size() != 4) throw ProtocolError("a Spawn lacks its descriptors");
    if (fds.size() == 4) {
      // The pool will outlive its trainer, and must not hold that trainer's pipes open.
      dup2(fds[2].get(), STDOUT_FILENO);
      dup2(fds[3].get(), STDERR_FILENO);
    }
    // A new env may need what a closed env's programs still hold, such as a port.
    for (auto& [pid, group] : left_) {
      if (group != 0 && getpgid(pid) == group) kill(-group, SIGTERM);
      group = 0;
    }
    const bool native = request.role == control::Role::Native;
    const pid_t parent = getpid();
    const sigset_t held = job_signals();
    pthread_sigmask(SIG_BLOCK, &held, nullptr);
    const pid_t pid =
        native ? fork() : options_.fork_python(request.id, request.first_env, request.preload);
    if (pid < 0) throw_errno("starting a worker");
    if (pid > 0) {
      pthread_sigmask(SIG_UNBLOCK, &held, nullptr);
      setpgid(pid, pid);
      workers_[pid] = request.id;
      if (options_.ends_deadlocks && !native) deadlocks_.watch(pid);
      control::SpawnedT answer;
      answer.id = request.id;
      answer.pid = pid;
      channel_.send(Message(answer));
      return std::nullopt;
    }

    // The signal comes when the forking thread ends, and that thread lasts as long as the template.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    setpgid(0, 0);
    if (!native) return WorkerFds{std::move(fds[0]), std::move(fds[1])};
    exec_program(options_.native_command, std::array{fds[0].get(), fds[1].get()});
  }

  std::vector<control::ExitedT> reap() {
    children_.drain();
    std::vector<control::ExitedT> ended;
    siginfo_t child{};
    while (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0 && child.si_pid != 0) {
      const pid_t pid = std::exchange(child.si_pid, 0);
      const auto worker = workers_.extract(pid);
      left_.erase(pid);
      if (worker && child.si_code == CLD_EXITED && child.si_status == 0) {
        note_orphans_of(pid);
      } else if (worker) {
        // The worker keeps its pid until it is reaped, so this process group is certainly its own.
        kill(-pid, SIGKILL);
      }
      control::ExitedT exited;
      waitpid(pid, &exited.status, 0);
      if (!worker) continue;
      exited.id = worker.mapped();
      exited.deadlocked = deadlocks_.forget(pid);
      ended.push_back(exited);
    }
    return ended;
  }

  void note_orphans_of(pid_t worker) {
    for (const pid_t pid : own_children()) {
      if (pid == worker || workers_.contains(pid)) continue;
      if (getpgid(pid) == worker) left_[pid] = worker;
      left_.try_emplace(pid, 0);
    }
  }

  // Reaps until `running` is empty or the deadline has passed. Returns whether it is empty.
  template <class Processes>
  bool wait_for(const Processes& running, Nanos deadline) {
    for (reap(); !running.empty() && now() < deadline; reap()) {
      wait_for_fd(children_.fd(), POLLIN, deadline - now());
    }
    return running.empty();
  }

  // Workers remain only if the server has died, and so cannot time them.
  void end_all() {
    const Nanos deadline = now() + unattended_grace();
    const auto soon = [&] { return std::min(deadline, now() + kInterruptAfter); };
    if (!wait_for(workers_, soon())) {
      for (const auto& worker : workers_) kill(worker.first, kInterruptSignal);
    }
    if (wait_for(workers_, deadline) && !wait_for(left_, soon())) {
      prctl(PR_SET_NAME, kLingeringName);
      wait_for(left_, deadline);
    }
    // Killing a child hands us its children, so go on until there are none.
    for (const Nanos limit = now() + kSecond; now() < limit; reap()) {
      const std::vector<pid_t> children = own_children();
      if (children.empty() && workers_.empty()) return;
      for (const auto& worker : workers_) kill(worker.first, SIGKILL);
      for (const pid_t pid : children) kill(pid, SIGKILL);
      wait_for_fd(children_.fd(), POLLIN, 10 * kMillisecond);
    }
  }

  Channel channel_;
  const TemplateOptions& options_;
  ChildSignal children_;
  Deadlocks deadlocks_;
  std::map<pid_t, uint32_t> workers_;
  // The programs that closed envs have left running, such as an encoder that is finishing its file.
  // Each has its worker's process group, until it has been asked to end.
  std::map<pid_t, pid_t> left_;
};

}  // namespace

std::optional<WorkerFds> run_template(Fd socket, const TemplateOptions& options) {
  return Template(std::move(socket), options).run();
}

}  // namespace envring::worker

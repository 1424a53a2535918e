// A pool's processes as the server sees them: one template, and the workers under it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/daemon/link.h"
#include "server/daemon/memory_trend.h"
#include "shared/system/process.h"

namespace envring::server {

struct Worker {
  enum class State {
    kGone,      // no process: not started yet, or reaped
    kBuilding,  // a Build is unanswered
    kBuilt,     // it waits for Serve
    kServing,
    kStopping,  // we asked it to end
  };

  explicit Worker(EventLoop& loop) : killer(loop) {}

  // These fields outlast a replacement of the worker's process.
  control::Role role = control::Role::Python;
  uint32_t begin = 0;  // the range of envs that the worker builds
  uint32_t end = 0;
  uint32_t index = 0;  // the worker's index in the pool's shape, once there is a shape
  uint32_t restarts = 0;
  bool warned_of_growth = false;
  // Set from a restart until the new process serves or fails. It is the number of the request to
  // answer then, or zero if nobody waits.
  std::optional<uint64_t> replacing;
  Timer killer;

  State state = State::kGone;
  uint32_t id = 0;
  pid_t pid = 0;  // in the template's PID namespace
  std::unique_ptr<Link> link;
  Fd last_words;
  uint64_t rss_bytes = 0;
  uint32_t open_fds = 0;
  MemoryTrend trend;

  // What the worker has written to its file of last words since the last call.
  std::string take_last_words() const;
};

class WorkerSet {
 public:
  struct Events {
    std::function<void(Worker&, Message&)> answered;
    // The worker is already kGone. `was` is its state before.
    std::function<void(Worker&, Worker::State was, const control::ExitedT&)> exited;
    Callback measured;
    Callback template_lost;  // every worker ended with the template
  };

  // `process` is empty if the client started the template. With `our_output`, workers write to the
  // server's standard output and error in place of the template's.
  WorkerSet(EventLoop& loop, Fd socket, Process process, bool our_output, Events events);

  Worker& add() { return workers.emplace_back(loop_); }
  void start(Worker& worker, const std::vector<std::string>& preload);
  // Closes the worker's socket, which the worker takes as the order to close its envs and exit.
  static void stop(Worker& worker);
  void signal(const Worker& worker, int number);
  // Asks the template to measure the workers, unless the last such request is unanswered.
  void measure();
  bool all(Worker::State state) const;

  // Counts every worker as gone, for when the template cannot say so.
  void write_off();

  // Ends the template, and calls back once it is gone, or has had two seconds.
  void finish(const Callback& done);
  Process take_lingering();

  std::deque<Worker> workers;  // a deque, so that references stay valid as it grows

 private:
  void handle(const Message& message);
  void lose_template();
  Worker* find(uint32_t id);

  EventLoop& loop_;
  Events events_;
  bool our_output_;
  Process process_;
  std::unique_ptr<Link> link_;
  Timer timer_;
  std::unordered_map<uint32_t, Worker*> running_;  // by id
  bool measuring_ = false;
  uint32_t last_id_ = 0;
  int polls_left_ = 1000;
};

}  // namespace envring::server

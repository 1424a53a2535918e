#include "server/daemon/worker_set.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>
#include <vector>

#include "shared/errors.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/log.h"

namespace envring::server {

std::string Worker::take_last_words() const {
  if (!last_words) return {};
  std::string words(16384, '\0');
  words.resize(read_at(last_words.get(), 0, words));
  if (ftruncate(last_words.get(), 0) != 0) throw_errno("ftruncate");
  words.erase(words.find_last_not_of('\n') + 1);
  return words;
}

WorkerSet::WorkerSet(EventLoop& loop, Fd socket, Process process, bool our_output, Events events)
    : loop_(loop),
      events_(std::move(events)),
      our_output_(our_output),
      process_(std::move(process)),
      link_(std::make_unique<Link>(
          loop, std::move(socket), [this](Message& message) { handle(message); },
          [this](const std::string& problem) {
            if (!problem.empty())
              log::error("the process that forks a pool's workers failed: " + problem);
            lose_template();
          })),
      timer_(loop) {}

void WorkerSet::start(Worker& worker, const std::vector<std::string>& preload) {
  auto [ours, theirs] = make_socket_pair();
  worker.last_words = make_memfd("envring-last-words");
  fcntl(worker.last_words.get(), F_SETFL, O_APPEND);
  control::SpawnT spawn;
  spawn.id = ++last_id_;
  spawn.role = worker.role;
  spawn.first_env = worker.begin;
  spawn.preload = preload;
  std::vector<int> fds = {theirs.get(), worker.last_words.get()};
  if (our_output_) fds.insert(fds.end(), {STDOUT_FILENO, STDERR_FILENO});
  Message request(spawn, fds);

  // A socket that simply closes needs no action: the template will tell how the worker ended.
  worker.link = std::make_unique<Link>(
      loop_, std::move(ours),
      [this, &worker](Message& message) { events_.answered(worker, message); },
      [this, &worker](const std::string& problem) {
        if (problem.empty()) return;
        write_at(worker.last_words.get(), 0, problem);
        signal(worker, SIGKILL);
      });
  worker.id = spawn.id;
  running_[worker.id] = &worker;
  worker.state = Worker::State::kBuilding;
  worker.rss_bytes = 0;
  worker.trend = {};
  link_->send(std::move(request));
}

void WorkerSet::stop(Worker& worker) {
  if (worker.state == Worker::State::kGone) return;
  worker.state = Worker::State::kStopping;
  worker.link.reset();
}

void WorkerSet::signal(const Worker& worker, int number) {
  if (!link_ || worker.state == Worker::State::kGone) return;
  control::SignalT request;
  request.id = worker.id;
  request.number = number;
  link_->send(Message(request));
}

void WorkerSet::measure() {
  if (link_ && !std::exchange(measuring_, true)) link_->send(Message(control::MeasureT()));
}

bool WorkerSet::all(Worker::State state) const {
  return std::ranges::all_of(workers, [&](const Worker& worker) { return worker.state == state; });
}

void WorkerSet::finish(const Callback& done) {
  link_.reset();
  const bool gone = process_.wait(0) || --polls_left_ <= 0;
  timer_.after(gone ? 0 : 2 * kMillisecond, gone ? done : [this, done] { finish(done); });
}

Process WorkerSet::take_lingering() {
  const std::string name = read_file("/proc/" + std::to_string(process_.pid()) + "/comm");
  return name.starts_with(kLingeringName) ? std::move(process_) : Process();
}

Worker* WorkerSet::find(uint32_t id) {
  const auto found = running_.find(id);
  return found == running_.end() ? nullptr : found->second;
}

void WorkerSet::handle(const Message& message) {
  if (const control::SpawnedT* spawned = message.body.AsSpawned()) {
    if (Worker* worker = find(spawned->id)) worker->pid = spawned->pid;
  } else if (const control::ExitedT* exited = message.body.AsExited()) {
    Worker* worker = find(exited->id);
    if (worker == nullptr) return;
    // The worker may have sent an error just before it exited.
    if (worker->link) worker->link->catch_up();
    worker->link.reset();
    running_.erase(exited->id);
    const Worker::State was = std::exchange(worker->state, Worker::State::kGone);
    events_.exited(*worker, was, *exited);
  } else if (const control::MeasuredT* measured = message.body.AsMeasured()) {
    for (const auto& usage : measured->workers) {
      Worker* worker = find(usage->id);
      if (worker == nullptr || usage->rss_bytes == 0) continue;
      worker->rss_bytes = usage->rss_bytes;
      worker->open_fds = usage->open_fds;
    }
    measuring_ = false;
    events_.measured();
  }
}

void WorkerSet::write_off() {
  running_.clear();
  for (Worker& worker : workers) {
    worker.link.reset();
    worker.state = Worker::State::kGone;
  }
}

void WorkerSet::lose_template() {
  link_.reset();
  write_off();
  events_.template_lost();
}

}  // namespace envring::server

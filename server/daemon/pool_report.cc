#include "server/daemon/pool_report.h"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "shared/system/machine.h"

namespace envring::server {
namespace {

constexpr const char* kDeadlockAdvice =
    "\nIt is a fork of a trainer that has threads, such as JAX's or a thread pool's. A fork does "
    "not have them, so an env that waits for one would wait for ever. Use the start method "
    "\"forkserver\" or \"spawn\", and make the envs under `if __name__ == \"__main__\":`.";

control::Cause cause_of(const control::ExitedT& exit) {
  if (exit.deadlocked) return control::Cause::Deadlocked;
  const bool killed = WIFSIGNALED(exit.status) && WTERMSIG(exit.status) == SIGKILL;
  return killed ? control::Cause::Killed : control::Cause::Crashed;
}

bool is_at_work(const WorkerView& view) {
  return std::ranges::any_of(view.lanes, [&](const LaneView& lane) {
    return view.holds(Entry::unpack(lane.block->working.load()));
  });
}

std::string describe_work(const WorkerView& view, uint64_t step) {
  std::string envs;
  Op op = Op::kStep;
  for (const LaneView& lane : view.lanes) {
    const Entry entry = Entry::unpack(lane.block->working.load());
    if (!view.holds(entry)) continue;
    envs += (envs.empty() ? "" : " or ") + describe_envs(entry.begin, entry.end());
    op = entry.op;
  }
  if (envs.empty()) return " after step " + std::to_string(step - 1);
  if (op == Op::kStep) return " in " + envs + " during step " + std::to_string(step);
  return " in " + envs + (op == Op::kReset ? " during a reset" : " during a call");
}

}  // namespace

std::string name_of(const Worker& worker) {
  return "the worker of " + describe_envs(worker.begin, worker.end) + " (pid " +
         std::to_string(worker.pid) + ")";
}

control::DeathT report_death(const Worker& worker, const control::ExitedT& exit,
                             const WorkerView* view, uint64_t step) {
  std::string text =
      name_of(worker) + " " + (exit.deadlocked ? "deadlocked" : describe_exit(exit.status));
  text += view != nullptr ? describe_work(*view, step) : " while building its envs";
  if (worker.rss_bytes != 0) text += ", at " + format_bytes(static_cast<double>(worker.rss_bytes));
  const std::string words = worker.take_last_words();
  text += "." + (words.empty() ? "" : "\n" + words) + (exit.deadlocked ? kDeadlockAdvice : "");
  control::DeathT report = death(cause_of(exit), text);
  report.worker = worker.index;
  report.was_idle = view != nullptr && !is_at_work(*view);
  return report;
}

std::string describe_growth(const Worker& worker) {
  return name_of(worker) + " grows steadily, by " +
         format_bytes(60 * worker.trend.steady_growth()) + " a minute, and now holds " +
         format_bytes(static_cast<double>(worker.rss_bytes)) + ". An env there may leak." +
         (worker.role == control::Role::Python
              ? " Set max_worker_memory to have it replaced between episodes."
              : "");
}

Value worker_stats(const Worker& worker, const WorkerView& view) {
  Value envs = Value::list();
  for (uint32_t env = worker.begin; env < worker.end; ++env) envs.append(Value::integer(env));
  double busy_ns = 0;
  for (const LaneView& lane : view.lanes)
    busy_ns += static_cast<double>(lane.block->busy_ns.load());
  return Value::dict()
      .set("pid", Value::integer(worker.pid))
      .set("alive", Value::boolean(worker.state != Worker::State::kGone))
      .set("envs", envs)
      .set("threads", Value::integer(static_cast<int64_t>(view.lanes.size())))
      .set("busy_seconds", Value::real(busy_ns / kSecond))
      .set("rss_bytes", Value::integer(static_cast<int64_t>(worker.rss_bytes)))
      .set("growth_bytes_per_second", Value::real(worker.trend.bytes_per_second()))
      .set("open_fds", Value::integer(worker.open_fds))
      .set("restarts", Value::integer(worker.restarts));
}

}  // namespace envring::server

#include "server/daemon/pool_report.h"

#include "shared/machine.h"

namespace envring::server {
namespace {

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

std::string name_of(const Worker& worker, uint32_t num_envs) {
  const std::string role = worker.begin == num_envs
                               ? "the twin"
                               : "the worker of " + describe_envs(worker.begin, worker.end);
  return role + " (pid " + std::to_string(worker.pid) + ")";
}

std::string describe_death(const Worker& worker, uint32_t num_envs, const std::string& how,
                           const WorkerView* view, uint64_t step) {
  std::string text = name_of(worker, num_envs) + " " + how;
  if (worker.begin != num_envs) {
    text += view != nullptr ? describe_work(*view, step) : " while building its envs";
  }
  if (worker.rss_bytes != 0) text += ", at " + format_bytes(static_cast<double>(worker.rss_bytes));
  const std::string words = worker.take_last_words();
  return text + "." + (words.empty() ? "" : "\n" + words);
}

std::string describe_growth(const Worker& worker, uint32_t num_envs) {
  return name_of(worker, num_envs) + " grows steadily, by " +
         format_bytes(60 * worker.trend.steady_growth()) + " a minute, and now holds " +
         format_bytes(static_cast<double>(worker.rss_bytes)) + ". An env there may leak." +
         (worker.native ? "" : " Set max_worker_memory to have it replaced between episodes.");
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
      .set("threads", Value::integer(worker.lanes))
      .set("busy_seconds", Value::real(busy_ns / kSecond))
      .set("rss_bytes", Value::integer(static_cast<int64_t>(worker.rss_bytes)))
      .set("growth_bytes_per_second", Value::real(worker.trend.bytes_per_second()))
      .set("open_fds", Value::integer(worker.open_fds))
      .set("restarts", Value::integer(worker.restarts));
}

}  // namespace envring::server

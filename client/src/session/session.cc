#include "client/src/session/session.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace envring::client {
namespace {

std::shared_ptr<Batch> map_batch(Message& attached) {
  const control::AttachedT* pool = attached.body.AsAttached();
  if (pool == nullptr || !pool->shape || attached.fds.size() != 2)
    throw Error("the server sent no pool");
  const std::vector<Fd> fds = std::exchange(attached.fds, {});
  return std::make_shared<Batch>(*pool->shape, fds[0].get(), duplicate(fds[1].get()));
}

std::vector<Supervisor::Post> posts_of(const Batch& batch) {
  std::vector<Supervisor::Post> posts;
  posts.reserve(batch.workers.size());
  for (const WorkerView& worker : batch.workers)
    posts.push_back({worker.role, worker.begin, worker.end});
  return posts;
}

}  // namespace

Grant Grant::create(std::unique_ptr<Connection> connection, control::CreateT request,
                    Fd template_socket) {
  Message create(std::move(request));
  if (template_socket) create.fds.push_back(std::move(template_socket));
  Message attached = connection->request(std::move(create));
  return {std::move(connection), std::move(attached)};
}

Grant Grant::attach(std::unique_ptr<Connection> connection, const std::string& name,
                    const std::string& settings, bool renews) {
  control::AttachT request;
  request.name = name;
  request.settings = settings;
  request.renews = renews;
  Message attached = connection->request(Message(std::move(request)));
  return {std::move(connection), std::move(attached)};
}

Session::Session(Grant grant, Settings settings)
    : settings_(std::move(settings)),
      attached_(std::move(grant.attached)),
      batch_(map_batch(attached_)),
      exchange_(*batch_, settings_.max_in_flight),
      supervisor_(posts_of(*batch_), settings_.restart),
      waiter_(std::move(grant.connection), *batch_, exchange_, supervisor_, settings_,
              from_seconds(pool().build_seconds)),
      action_rules_(*pool().shape->spaces->action, is_native()),
      was_reset_(batch_->num_envs),
      unreset_(batch_->num_envs),
      // A new Python env decides for itself whether it may step before a reset.
      insists_on_reset_(is_native() || !pool().fresh),
      all_(batch_->num_envs),
      marks_(batch_->num_envs),
      is_started_(batch_->num_envs) {
  std::iota(all_.begin(), all_.end(), 0);
  taken_.reserve(all_.size());
}

Session::~Session() {
  if (state() != PoolState::kClosed) connection().on_tick = [] {};
  close(std::nullopt, unattended_grace(settings_.close_timeout));
}

bool Session::close(std::optional<Nanos> step_limit, std::optional<Nanos> limit) {
  if (forked()) {
    brake_.forget();
    return true;
  }
  brake_.release();
  if (state() == PoolState::kClosed) return true;
  const Nanos grace = limit.value_or(settings_.close_timeout.value_or(kNever));
  // Whoever has set a limit on steps does not expect to wait for one that no signal interrupts.
  const Nanos stuck = step_limit || settings_.step_timeout > 0 ? kLongWait : grace;
  const auto release = [&](Nanos time) {
    supervisor_.end(PoolState::kClosed, {});
    batch_->spill.reset();
    return waiter_.release(time, std::min(time, stuck));
  };
  try {
    finish_commands(std::min(grace, step_limit.value_or(kNever)));
    return release(grace);
  } catch (...) {
    connection().on_tick = [] {};
    release(0);
    throw;
  }
}

void Session::finish_commands(Nanos limit) {
  if (gave_up_waiting_ || pool().is_named || exchange_.busy() == 0) return;
  const Nanos deadline = limit == kNever ? kNever : now() + limit;
  try {
    if (wait(exchange_.pending(), std::min(deadline, now() + kLongWait)) || now() >= deadline)
      return;
    const uint32_t env = exchange_.find(SlotState::kBusy, 0);
    std::fprintf(stderr,
                 "envring: still waiting for the pending step or call of %s, before closing it. "
                 "Ctrl-C ends the wait, and ENVRING_CLOSE_TIMEOUT limits it.\n",
                 describe_envs(env, env + 1).c_str());
    wait(exchange_.pending(), deadline);
  } catch (const Error&) {
    return;  // a worker is dead or stuck, and the pool must close all the same
  }
}

void Session::check_usable() {
  while (!is_well()) {
    if (forked()) {
      throw Error("this pool belongs to the process that made it, not to a fork of that process");
    }
    supervisor_.check();
    if (waiter_.is_in_attempt()) {
      throw Error("a signal handler cannot use the pool while the pool replaces a worker");
    }
    waiter_.read_events();
    if (const std::optional<size_t> worker = supervisor_.next_to_replace())
      recovery_.revive(*worker);
  }
}

void Session::check_idle(std::span<const uint32_t> envs) {
  std::string problem;
  size_t checked = 0;
  for (; checked < envs.size() && problem.empty(); ++checked) {
    const uint32_t env = envs[checked];
    if (env >= batch_->num_envs) {
      problem = " does not exist in a pool of " + std::to_string(batch_->num_envs);
    } else if (exchange_.state(env) != SlotState::kIdle) {
      problem = " has a step pending; recv() its result first";
    } else if (std::exchange(marks_[env], 1) != 0) {
      problem = " is named twice";
    }
  }
  for (const uint32_t env : envs.first(checked)) {
    if (env < marks_.size()) marks_[env] = 0;
  }
  if (!problem.empty())
    throw std::invalid_argument("env " + std::to_string(envs[checked - 1]) + problem);
}

void Session::write_actions(uint8_t type, const void* rows, std::span<const uint32_t> envs) {
  action_rules_.check(type, rows, envs);
  const Column& column = batch_->actions;
  const size_t bytes = column.elements * size_of_type(type);
  if (is_all(envs) && bytes == column.stride) {
    std::memcpy(column.data, rows, envs.size() * bytes);
  } else {
    for (size_t i = 0; i < envs.size(); ++i) {
      std::memcpy(column.row(envs[i]), static_cast<const char*>(rows) + (i * bytes), bytes);
    }
  }
  // The action types are written only if they changed, so that they stay in the workers' caches.
  uint8_t* const types = batch_->action_types;
  if (is_all(envs) && std::count(types, types + envs.size(), type) == std::ssize(envs)) return;
  for (const uint32_t env : envs) types[env] = type;
}

void Session::send(Op op, std::span<const uint32_t> envs) {
  if (envs.empty()) return;
  forget_records();
  for (size_t i = 0; op == Op::kReset && i < envs.size(); ++i) is_started_[envs[i]] = 0;
  for (size_t first = 0, next = is_all(envs) ? envs.size() : 1; first < envs.size(); ++next) {
    if (next < envs.size() && envs[next] == envs[next - 1] + 1) continue;
    recovery_.push(op, envs[first], envs[next - 1] + 1);
    first = next;
  }
  // Note the time before ringing, since a worker may then take this core.
  if (op == Op::kStep) meter_.on_sent();
  exchange_.ring();
}

void Session::start_resets(std::span<const uint32_t> envs) {
  for (const uint32_t env : envs) batch_->clear_outcome(env);
  send(Op::kReset, envs);
  for (const uint32_t env : envs) is_started_[env] = 1;
}

bool Session::is_stepping(uint32_t env) const {
  const Op op = exchange_.last_op(env);
  return exchange_.state(env) != SlotState::kIdle &&
         (op == Op::kStep || (op == Op::kReset && is_started_[env] != 0));
}

void Session::require_reset(std::span<const uint32_t> envs) {
  insists_on_reset_ = true;
  for (const uint32_t env : envs) unreset_ += std::exchange(was_reset_.at(env), 0);
}

void Session::set_episodic(bool episodic, bool replaces) {
  settings_.episodic = episodic;
  supervisor_.set_restart(settings_.restart || replaces);
}

bool Session::wait(uint32_t count, Nanos deadline) {
  gave_up_waiting_ = true;
  for (bool late = false;; late = deadline != kNever && now() >= deadline) {
    do {
      check_usable();
    } while ((settings_.restart || pool().max_worker_memory != 0) && recovery_.inspect());
    if (exchange_.ready() >= count) {
      gave_up_waiting_ = false;
      return true;
    }
    if (late) return false;
    waiter_.wait_once(count - exchange_.ready(), deadline);
  }
}

void Session::finish(uint32_t begin, uint32_t end) {
  for (uint32_t env = begin; unreset_ > 0 && env < end; ++env) {
    if (exchange_.last_op(env) != Op::kReset || (batch_->status[env] & kFailed) != 0) continue;
    if (std::exchange(was_reset_[env], 1) == 0) --unreset_;
  }
  recovery_.on_taken(begin, end);
  exchange_.set(begin, end, SlotState::kIdle);
}

void Session::count_steps(uint32_t steps) {
  const Nanos late = exchange_.take_lateness();
  if (steps == 0) return;
  const auto [pause, step, time] = meter_.on_taken(steps, late);
  if (const Nanos rollout = rollout_.on_step(pause, step); rollout > 0)
    brake_.hold(time, time + rollout, exchange_.lanes_at_work(), batch_->cores);
}

void Session::count_as_reset() {
  for (const uint32_t env : all_) exchange_.complete(env, Op::kReset);
  finish(0, batch_->num_envs);
}

std::span<const uint32_t> Session::take() {
  taken_.clear();
  uint32_t steps = 0;
  for (uint32_t env = 0; exchange_.ready() > 0; ++env) {
    env = exchange_.find(SlotState::kReady, env);
    taken_.push_back(env);
    steps += traits_of(exchange_.last_op(env)).is_counted;
    finish(env, env + 1);
  }
  count_steps(steps);
  return taken_;
}

bool Session::finish_all(Nanos deadline) {
  check_usable();
  if (!wait(exchange_.pending(), deadline)) return false;
  if (exchange_.ready() < batch_->num_envs) {
    take();
  } else {
    count_steps(traits_of(exchange_.last_op(0)).is_counted ? batch_->num_envs : 0);
    finish(0, batch_->num_envs);
  }
  return true;
}

void Session::drain() {
  check_usable();
  if (exchange_.pending() == 0) return;
  wait(exchange_.pending());
  recovery_.keep_losses();
  take();
}

std::span<const uint32_t> Session::receive(uint32_t min_envs, Nanos deadline) {
  drain_calls();
  if (min_envs > exchange_.pending()) {
    throw std::invalid_argument("min_envs is " + std::to_string(min_envs) + ", and only " +
                                std::to_string(exchange_.pending()) +
                                " envs have a step pending; send() first");
  }
  // Also take every other step that has completed, so that no env starves.
  waiter_.collect();
  wait(min_envs, deadline);
  for (uint32_t env = 0, left = exchange_.ready(); left > 0; ++env, --left) {
    env = exchange_.find(SlotState::kReady, env);
    if ((batch_->status[env] & kFailed) == 0) continue;
    finish(env, env + 1);
    taken_.assign(1, env);
    return taken_;
  }
  return take();
}

void Session::run(Op op, std::span<const uint32_t> envs) {
  send(op, envs);
  await(envs);
}

void Session::await(std::span<const uint32_t> envs) {
  const auto is_busy = [&](uint32_t env) { return exchange_.state(env) == SlotState::kBusy; };
  do {
    wait(exchange_.ready() + std::ranges::count_if(envs, is_busy));
  } while (std::ranges::any_of(envs, is_busy));
  for (const uint32_t env : envs) finish(env, env + 1);
}

void Session::drain_calls() {
  check_usable();
  if (exchange_.pending() == 0) return;
  std::vector<uint32_t> left;
  std::ranges::copy_if(all_, std::back_inserter(left), [&](uint32_t env) {
    return exchange_.state(env) != SlotState::kIdle && !is_stepping(env);
  });
  if (!left.empty()) await(left);
}

std::optional<control::FailureT> Session::first_failure(std::span<const uint32_t> slots) {
  const uint8_t* const status = batch_->status;
  if (is_all(slots)) {
    const int seen =
        std::accumulate(status, status + all_.size(), uint8_t{0}, std::bit_or<uint8_t>());
    if ((seen & kFailed) == 0) return std::nullopt;
  }
  for (const uint32_t slot : slots) {
    if ((status[slot] & kFailed) != 0) return failure_in(record(slot));
  }
  return std::nullopt;
}

void Session::check_results(std::span<const uint32_t> slots) {
  if (const std::optional<control::FailureT> failed = first_failure(slots)) throw_failure(*failed);
}

Value Session::stats() {
  if (forked()) check_usable();
  return waiter_.ask(Message(control::StatsT()));
}

}  // namespace envring::client

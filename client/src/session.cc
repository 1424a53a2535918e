#include "client/src/session.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "client/src/recovery.h"

namespace envring::client {
namespace {

constexpr double kDefaultGraceSeconds = 8;

std::shared_ptr<Batch> map_batch(Message& attached) {
  const control::AttachedT* pool = attached.body.AsAttached();
  if (pool == nullptr || !pool->shape || attached.fds.size() != 2)
    throw Error("the server sent no pool");
  const std::vector<Fd> fds = std::exchange(attached.fds, {});
  return std::make_shared<Batch>(*pool->shape, fds[0].get(), duplicate(fds[1].get()));
}

// Only the trainer writes these counters, and they are only ever displayed.
void add(std::atomic<uint64_t>& counter, uint64_t amount) {
  counter.store(counter.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
}

size_t latency_bucket(Nanos latency) {
  const auto value = static_cast<uint64_t>(std::max<Nanos>(latency, 4));
  const size_t power = std::bit_width(value) - 1;
  return std::min((4 * power) + (value >> (power - 2) & 3), kLatencyBuckets - 1);
}

void check_choices(const int64_t* choices, size_t count, int64_t last,
                   std::span<const uint32_t> envs) {
  uint64_t outside = 0;
  for (size_t i = 0; i < count; ++i)
    outside |= static_cast<uint64_t>(choices[i]) | (static_cast<uint64_t>(last) - choices[i]);
  if (outside >> 63 == 0) return;
  const size_t i =
      std::find_if(choices, choices + count, [&](int64_t c) { return c < 0 || c > last; }) -
      choices;
  throw std::invalid_argument("the action of env " + std::to_string(envs.empty() ? i : envs[i]) +
                              " is " + std::to_string(choices[i]) + ", which is not in Discrete(" +
                              std::to_string(last + 1) + ")");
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
                    const std::string& settings) {
  control::AttachT request;
  request.name = name;
  request.settings = settings;
  Message attached = connection->request(Message(std::move(request)));
  return {std::move(connection), std::move(attached)};
}

Session::Session(Grant grant, Settings settings)
    : settings_(std::move(settings)),
      connection_(std::move(grant.connection)),
      attached_(std::move(grant.attached)),
      batch_(map_batch(attached_)),
      exchange_(*batch_, settings_.max_in_flight),
      deaths_(batch_->workers.size()),
      was_reset_(batch_->num_envs),
      // A new Python env decides for itself whether it may step before a reset.
      unreset_(is_native() || !pool().fresh ? batch_->num_envs : 0),
      all_(batch_->num_envs),
      marks_(batch_->num_envs) {
  std::iota(all_.begin(), all_.end(), 0);
  taken_.reserve(all_.size() + 1);
  if (settings_.step_timeout > 0) watchdog_.emplace(*batch_, settings_.step_timeout);
  if (settings_.restart || pool().max_worker_memory != 0)
    recovery_ = std::make_unique<Recovery>(*this);
}

Session::~Session() {
  if (connection_) connection_->on_tick = [] {};
  close();
}

void Session::close(std::optional<double> grace_seconds) {
  const std::shared_ptr<Connection> connection = std::move(connection_);
  if (!connection || forked()) return;
  batch_->spill.reset();
  const char* configured = std::getenv("ENVRING_CLOSE_TIMEOUT");
  control::ReleaseT request;
  request.grace_seconds = grace_seconds.value_or(
      configured != nullptr ? std::strtod(configured, nullptr) : kDefaultGraceSeconds);
  // A server that hangs must not hang us.
  connection->on_tick = [limit = from_seconds(request.grace_seconds + 3),
                         waited = std::make_shared<RunningClock>(2 * kTick),
                         tick = connection->on_tick] {
    tick();
    if (waited->read() > limit) throw ServerGone("the server does not answer");
  };
  try {
    connection->request(Message(request));
  } catch (const Error&) {
    return;  // the pool is gone already, which is all that was asked
  }
}

void Session::check_usable() {
  if (forked())
    throw Error("this pool belongs to the process that made it, not to a fork of that process");
  if (!connection_) throw Error("the pool is closed");
  if (batch_->header->notices.load(std::memory_order_relaxed) != notices_seen_) read_notices();
  if (ended_) throw_failure(*ended_);
  if (any_death_) handle_deaths();
}

void Session::check_idle(std::span<const uint32_t> envs) {
  std::string problem;
  size_t checked = 0;
  for (; checked < envs.size() && problem.empty(); ++checked) {
    const uint32_t env = envs[checked];
    if (env >= batch_->num_envs) {
      problem = " does not exist in a pool of " + std::to_string(batch_->num_envs);
    } else if (exchange_.turn(env) != Turn::kIdle) {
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
  const Column& column = batch_->actions;
  const size_t count = envs.empty() ? batch_->num_envs : envs.size();
  const control::LeafT& space = *pool().shape->spaces->action;
  if (is_native() && space.kind == control::SpaceKind::Discrete) {
    if (type != ENVRING_INT64)
      throw std::invalid_argument("the actions of a Discrete space must be integers");
    check_choices(static_cast<const int64_t*>(rows), count, static_cast<int64_t>(space.high.at(0)),
                  envs);
  } else if (is_native() && type != ENVRING_FLOAT32 && type != ENVRING_FLOAT64) {
    throw std::invalid_argument("the actions of a Box must be float32 or float64");
  }

  const size_t bytes = column.elements * size_of_type(type);
  if (envs.empty() && bytes == column.stride) {
    std::memcpy(column.data, rows, count * bytes);
  } else {
    for (size_t i = 0; i < count; ++i) {
      std::memcpy(column.row(envs.empty() ? i : envs[i]),
                  static_cast<const char*>(rows) + (i * bytes), bytes);
    }
  }
  // Only if they changed, so that they stay in the workers' caches.
  uint8_t* const types = batch_->action_types;
  if (envs.empty() && std::count(types, types + count, type) != std::ssize(all_))
    std::fill_n(types, count, type);
  for (const uint32_t env : envs) types[env] = type;
}

void Session::push(Op op, uint32_t begin, uint32_t end) {
  exchange_.push({begin, end - begin, op, settings_.autoreset, settings_.report_episodes});
}

void Session::send(Op op, uint32_t begin, uint32_t end) {
  if (begin == batch_->num_envs && !deaths_.back().empty())
    replace(deaths_.size() - 1, false, "it had died");
  if (recovery_ && begin < batch_->num_envs) {
    recovery_->send(op, begin, end);
  } else {
    push(op, begin, end);
  }
  exchange_.ring();
  if (op != Op::kStep || sent_at_ != 0) return;
  sent_at_ = now();
  if (taken_at_ != 0) add(batch_->header->counters.learner_ns, sent_at_ - taken_at_);
}

void Session::send(Op op, std::span<const uint32_t> slots) {
  for (size_t first = 0, next = 1; first < slots.size(); ++next) {
    if (next < slots.size() && slots[next] == slots[next - 1] + 1) continue;
    send(op, slots[first], slots[next - 1] + 1);
    first = next;
  }
}

bool Session::wait(uint32_t count, Nanos deadline) {
  try {
    for (bool late = false;; late = deadline != kNever && now() >= deadline) {
      check_usable();
      if (recovery_) recovery_->inspect();
      if (exchange_.ready() >= count) return true;
      if (late) return false;
      wait_once(count - exchange_.ready(), deadline);
    }
  } catch (const ProtocolError& error) {
    ended_ = failure(control::Fault::Other,
                     std::string("the pool's shared memory is corrupt: ") + error.what());
    throw_failure(*ended_);
  }
}

void Session::wait_once(uint32_t missing, Nanos deadline) {
  const Nanos period = watchdog_ ? watchdog_->period() : kTick;
  const uint32_t wanted = exchange_.ready() + missing;
  exchange_.wait(missing, notices_seen_,
                 deadline == kNever ? period : std::min(period, deadline - now()));
  // Under first-ready stepping one env may be stuck while no wait ever lasts.
  if (exchange_.ready() >= wanted && (!watchdog_ || exchange_.busy() == 0)) return;
  if (now() < next_look_) return;
  next_look_ = now() + (period / 2);
  std::function<void()>{connection_->on_tick}();
  if (!connection_) return;  // a signal handler closed the pool
  read_notices();
  if (const auto stuck = watchdog_ ? watchdog_->check(exchange_) : std::nullopt) on_stuck(*stuck);
}

void Session::read_notices() {
  notices_seen_ = batch_->header->notices.load();
  while (connection_ && !ended_) {
    std::optional<Message> message = std::shared_ptr(connection_)->poll();
    if (!message) return;
    if (const control::FailureT* failed = message->body.AsFailure()) ended_ = *failed;
    if (message->body.AsTap() != nullptr && message->fds.size() == 2) settings_.on_tap(*message);
    if (const control::NoticeT* notice = message->body.AsNotice()) settings_.warn(notice->text);
    if (const control::WorkerEndedT* ended = message->body.AsWorkerEnded()) {
      deaths_.at(ended->worker) = ended->text;
      any_death_ = true;
    }
  }
}

void Session::on_stuck(const Watchdog::Stuck& stuck) {
  control::TraceT request;
  request.worker = stuck.worker;
  const Message answer = std::shared_ptr(connection_)->request(Message(request));
  const std::string stack =
      answer.body.AsReport() ? Value::decode(answer.body.AsReport()->value).data() : "";
  std::ostringstream text;
  text << describe_envs(stuck.begin, stuck.end) << " did not finish within step_timeout ("
       << to_seconds(settings_.step_timeout) << " s)." << (stack.empty() ? "" : "\n") << stack;
  if (!settings_.restart) {
    throw StepTimeout(text.str() +
                      "\nRaise step_timeout if the env is only slow; to replace its "
                      "worker and carry on, set on_failure=\"restart\".");
  }
  deaths_[stuck.worker] = text.str();
  any_death_ = true;
}

void Session::handle_deaths() {
  const uint32_t twin = batch_->num_envs;
  for (size_t worker = 0; worker < deaths_.size(); ++worker) {
    if (deaths_[worker].empty()) continue;
    if (batch_->workers[worker].begin == twin) {
      // The twin holds no state, so only a call that it was in fails.
      if (exchange_.turn(twin) != Turn::kBusy) continue;
      exchange_.restart(worker);
      throw WorkerDied(deaths_[worker]);
    }
    if (!settings_.restart) {
      const bool killed = deaths_[worker].find("SIGKILL") != std::string::npos && !is_native();
      throw WorkerDied(deaths_[worker] +
                       (killed ? "\nIf it ran out of memory, set max_worker_memory; to" : "\nTo") +
                       " carry on after a crash, set on_failure=\"restart\".");
    }
    recovery_->revive(worker);
    worker = -1;  // others may have died meanwhile
  }
  any_death_ = false;
}

void Session::replace(size_t worker, bool gently, const std::string& reason) {
  control::RestartT request;
  request.worker = worker;
  request.gently = gently;
  request.reason = reason.substr(0, reason.find('\n'));
  std::shared_ptr(connection_)->request(Message(request));
  exchange_.restart(worker);
  // News of the old process came before the answer, and news of the new one comes after.
  if (!connection_) check_usable();
  std::erase_if(connection_->unasked(), [&](const Message& message) {
    return message.body.AsWorkerEnded() != nullptr &&
           message.body.AsWorkerEnded()->worker == worker;
  });
  deaths_[worker].clear();
  if (watchdog_) watchdog_.emplace(*batch_, settings_.step_timeout);
}

void Session::finish(uint32_t begin, uint32_t end) {
  for (uint32_t env = begin; unreset_ > 0 && env < std::min(end, batch_->num_envs); ++env) {
    if (exchange_.last_op(env) != Op::kReset || (batch_->status[env] & kFailed) != 0) continue;
    if (std::exchange(was_reset_[env], 1) == 0) --unreset_;
  }
  if (recovery_ && begin < batch_->num_envs) recovery_->on_taken(begin, end);
  exchange_.set(begin, end, Turn::kIdle);
}

void Session::count_as_reset() {
  for (const uint32_t env : all_) exchange_.set_last_op(env, Op::kReset);
  finish(0, batch_->num_envs);
}

void Session::count_steps(uint32_t steps) {
  if (steps == 0) return;
  const Nanos began = sent_at_ != 0 ? std::exchange(sent_at_, 0) : taken_at_;
  taken_at_ = now();
  TrainerCounters& counters = batch_->header->counters;
  add(counters.env_steps, steps);
  add(counters.env_ns, taken_at_ - began);
  add(counters.latency[latency_bucket(taken_at_ - began)], 1);
}

std::span<const uint32_t> Session::take() {
  taken_.clear();
  uint32_t steps = 0;
  for (uint32_t slot = 0; exchange_.ready() > 0; ++slot) {
    if (exchange_.turn(slot) != Turn::kReady) continue;
    taken_.push_back(slot);
    steps += exchange_.last_op(slot) == Op::kStep;
    finish(slot, slot + 1);
  }
  count_steps(steps);
  return taken_;
}

void Session::take_all() {
  count_steps(exchange_.last_op(0) == Op::kStep ? batch_->num_envs : 0);
  finish(0, batch_->num_envs);
}

std::span<const uint32_t> Session::receive(uint32_t min_envs, Nanos deadline) {
  check_usable();
  if (const uint32_t pending = exchange_.busy() + exchange_.ready(); min_envs > pending) {
    throw std::invalid_argument("min_envs is " + std::to_string(min_envs) + ", and only " +
                                std::to_string(pending) +
                                " envs have a step pending; send() first");
  }
  // Whatever has completed comes along, so that no env starves.
  exchange_.collect();
  wait(min_envs, deadline);
  return take();
}

void Session::run(Op op, std::span<const uint32_t> slots) {
  send(op, slots);
  await(slots);
}

void Session::drain_calls() {
  check_usable();
  for (uint32_t slot = 0; exchange_.busy() + exchange_.ready() > 0 && slot <= batch_->num_envs;
       ++slot) {
    if (exchange_.turn(slot) != Turn::kIdle && exchange_.last_op(slot) != Op::kStep)
      await({&slot, 1});
  }
}

bool Session::is_at_rest() const {
  return connection_ && !forked() && !ended_ && !any_death_ &&
         exchange_.busy() + exchange_.ready() == 0 &&
         batch_->header->notices.load(std::memory_order_relaxed) == notices_seen_;
}

void Session::await(std::span<const uint32_t> slots) {
  const auto is_busy = [&](uint32_t slot) { return exchange_.turn(slot) == Turn::kBusy; };
  while (const auto busy = static_cast<uint32_t>(std::ranges::count_if(slots, is_busy))) {
    wait(exchange_.ready() + busy);
  }
  for (const uint32_t slot : slots) finish(slot, slot + 1);
}

void Session::drain() {
  check_usable();
  if (exchange_.busy() + exchange_.ready() == 0) return;
  wait(exchange_.busy() + exchange_.ready());
  take();
}

std::optional<uint32_t> Session::first_failed(std::span<const uint32_t> slots) const {
  const uint8_t* const status = batch_->status;
  if (slots.data() == all_.data()) {
    const int seen =
        std::accumulate(status, status + all_.size(), uint8_t{0}, std::bit_or<uint8_t>());
    if ((seen & kFailed) == 0) return std::nullopt;
  }
  for (const uint32_t slot : slots) {
    if ((status[slot] & kFailed) != 0) return slot;
  }
  return std::nullopt;
}

Value Session::stats() {
  if (!connection_ || forked() || (ended_ && !crash_loop_)) check_usable();
  const Message answer = std::shared_ptr(connection_)->request(Message(control::StatsT()));
  if (answer.body.AsReport() == nullptr) throw Error("the server sent no statistics");
  return Value::decode(answer.body.AsReport()->value);
}

}  // namespace envring::client

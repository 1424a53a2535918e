#include "client/src/recovery/event_waiter.h"

#include <algorithm>
#include <sstream>
#include <utility>

namespace envring::client {
namespace {

using control::Cause;
using control::Fault;

// Added to step_timeout for any wait but a step's, since a process may have to start.
constexpr Nanos kSlack = 5 * kSecond;
// How long the server may be silent, for a trainer that has set no step timeout.
constexpr Nanos kServerSilence = 60 * kSecond;

struct WorkerLost {};

std::string in_seconds(Nanos time) {
  std::ostringstream text;
  text << to_seconds(time > kSecond ? time - (time % (10 * kMillisecond)) : time) << " s";
  return text.str();
}

}  // namespace

EventWaiter::EventWaiter(std::unique_ptr<Connection> connection, Batch& batch, Exchange& exchange,
                         Supervisor& supervisor, const Settings& settings, Nanos build_time)
    : connection_(std::move(connection)),
      batch_(batch),
      exchange_(exchange),
      supervisor_(supervisor),
      settings_(settings),
      patience_(settings.step_timeout + kSlack + (3 * build_time)) {
  connection_->on_event = [this](Message& event) { on_event(event); };
  if (settings.step_timeout > 0) watchdog_.emplace(batch, settings.step_timeout, patience_);
}

void EventWaiter::end(Fault fault, const std::string& text) {
  supervisor_.end(PoolState::kEnded, failure(fault, text));
  supervisor_.check();
  std::terminate();  // check() has thrown
}

void EventWaiter::on_event(Message& event) {
  const control::NewsUnion& news = event.body.AsEvent()->news;
  if (const control::FailureT* failed = news.AsFailure()) end(failed->fault, failed->text);
  if (const control::DeathT* died = news.AsDeath()) supervisor_.on_death(died->worker, *died);
  if (const control::NoticeT* notice = news.AsNotice()) settings_.warn(notice->text);
  if (news.AsTap() != nullptr && event.fds.size() == 2) {
    settings_.on_tap(*news.AsTap(), std::move(event.fds[0]), std::move(event.fds[1]));
  }
}

void EventWaiter::read_events() {
  if (supervisor_.state() >= PoolState::kEnded) supervisor_.check();
  const uint32_t sent = batch_.header->events.load();
  try {
    connection_->poll();
  } catch (const ServerGone& error) {
    end(Fault::Stopped, error.what());
  }
  events_seen_ = sent;
}

std::optional<Message> EventWaiter::request(Nanos limit, Message message) {
  if (supervisor_.state() >= PoolState::kEnded) supervisor_.check();
  try {
    return connection_->request_within(limit, std::move(message));
  } catch (const ServerGone& error) {
    end(Fault::Stopped, error.what());
  }
}

Value EventWaiter::ask(Message message) {
  const Nanos limit = watchdog_ ? settings_.step_timeout + kSlack : kServerSilence;
  const std::optional<Message> answer = request(limit, std::move(message));
  if (!answer) {
    connection_->close(0);
    end(Fault::Stopped, "envring's server has not answered for " + in_seconds(limit) +
                            ". It may have been stopped. Close this pool and make a new one.");
  }
  if (answer->body.AsReport() == nullptr) throw Error("the server sent no report");
  return Value::decode(answer->body.AsReport()->value);
}

bool EventWaiter::release(Nanos grace, Nanos stuck) {
  connection_->on_event = [](Message&) {};
  control::ReleaseT request;
  request.grace_seconds = to_seconds(grace);
  request.stuck_seconds = to_seconds(stuck);
  bool answered = false;
  try {
    // A server that hangs must not hang us.
    answered = connection_->request_within(kLongWait, Message(request)).has_value();
    if (!answered) connection_->close(0);
  } catch (const Error&) {
    connection_->close(kSecond);  // the server is gone, and so the pool ends by itself
  }
  connection_->close();
  return answered;
}

void EventWaiter::exchange_for(uint32_t missing, Nanos timeout) {
  try {
    exchange_.wait(missing, events_seen_, timeout);
  } catch (const ProtocolError& error) {
    end(Fault::Other, std::string("the pool's shared memory is corrupt: ") + error.what());
  }
}

void EventWaiter::wait_once(uint32_t missing, Nanos deadline) {
  const Nanos period = watchdog_ ? watchdog_->period() : kTick;
  const uint32_t wanted = exchange_.ready() + missing;
  exchange_for(missing, deadline == kNever ? period : std::min(period, deadline - now()));
  // Under first-ready stepping, one env may be stuck although every wait is short. So the watchdog
  // must still look while any env is busy.
  if (exchange_.ready() >= wanted && (!watchdog_ || exchange_.busy() == 0)) return;
  if (now() < next_look_) return;
  next_look_ = now() + (period / 2);
  std::function{connection_->on_tick}();
  read_events();
  if (const auto stuck = watchdog_ ? watchdog_->check(exchange_) : std::nullopt) on_stuck(*stuck);
}

std::string EventWaiter::stack_of(size_t worker) {
  control::TraceT trace;
  trace.worker = worker;
  const std::string stack = ask(Message(trace)).data();
  return stack.empty() ? "" : "\n" + stack;
}

void EventWaiter::on_stuck(const Watchdog::Stuck& stuck) {
  if (supervisor_.state(stuck.worker) == WorkerState::kLost) return;
  const std::string text =
      describe_envs(stuck.begin, stuck.end) +
      (stuck.limit == settings_.step_timeout
           ? " did not finish within step_timeout (" + in_seconds(stuck.limit) + ")."
           : " did not finish a frame, a call or a build within " + in_seconds(stuck.limit) +
                 ", which follows from step_timeout.") +
      stack_of(stuck.worker);
  if (!supervisor_.restarts()) {
    throw StepTimeout(text +
                      "\nRaise step_timeout if the env is only slow; to replace its "
                      "worker and carry on, set on_failure=\"restart\".");
  }
  control::DeathT report = death(Cause::Stuck, text);
  report.was_idle = stuck.frozen;
  supervisor_.on_death(stuck.worker, report);
}

bool EventWaiter::attempt(size_t worker, const std::function<void()>& work) {
  const auto abandon = [&] {
    attempting_ = false;
    exchange_.restart(worker);
  };
  try {
    attempting_ = true;
    work();
    attempting_ = false;
    return true;
  } catch (const WorkerLost&) {
    abandon();
    return false;
  } catch (...) {
    abandon();
    const WorkerView& view = batch_.workers[worker];
    supervisor_.on_setback(
        worker,
        death(Cause::Interrupted, "the trainer was interrupted while it waited for the worker of " +
                                      describe_envs(view.begin, view.end) + "."));
    throw;
  }
}

void EventWaiter::give_up(size_t worker, const control::DeathT& death) {
  supervisor_.on_setback(worker, death);
  throw WorkerLost();  // NOLINT(*-exception-baseclass): only attempt() may catch it
}

void EventWaiter::replace(size_t worker, bool gently, const std::string& reason) {
  control::RestartT restart;
  restart.worker = worker;
  restart.gently = gently;
  restart.reason = reason.substr(0, reason.find('\n'));
  supervisor_.on_replacing(worker);
  exchange_.restart(worker);
  const Nanos limit =
      watchdog_ ? patience_ + (gently ? unattended_grace(settings_.close_timeout) : 0) : kNever;
  const std::optional<Message> answer = request(limit, Message(restart));
  if (!answer) {
    give_up(worker, death(Cause::BuildStuck,
                          "a new worker did not build its envs within " + in_seconds(limit) +
                              ", which follows from step_timeout and the time of the first build." +
                              stack_of(worker)));
  }
  if (const control::DeathT* died = answer->body.AsDeath()) give_up(worker, *died);
  exchange_.restart(worker);
  if (watchdog_) watchdog_->forget(worker);
  supervisor_.on_replaced(worker);
}

void EventWaiter::run(Op op, uint32_t slot, std::string_view request) {
  const size_t worker = exchange_.worker_of(slot);
  batch_.requests.assign(slot, request);
  exchange_.push(settings_.command(op, slot, slot + 1));
  exchange_.ring();
  while (exchange_.state(slot) == SlotState::kBusy) {
    wait_once(1, kNever);
    if (has_events()) read_events();
    if (supervisor_.state(worker) == WorkerState::kLost) give_up(worker, supervisor_.death(worker));
    supervisor_.check();
  }
  exchange_.set(slot, slot + 1, SlotState::kIdle);
}

}  // namespace envring::client

#include "server/daemon/pool.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "proto/signals.h"
#include "server/daemon/pool_report.h"
#include "shared/data_plane/doorbell.h"
#include "shared/system/close_timeouts.h"
#include "shared/system/log.h"

namespace envring::server {
namespace {

using control::Fault;
using State = Worker::State;

constexpr Nanos kTick = 500 * kMillisecond;
// How long a new trainer waits for the commands that the last one left, before the worker is
// replaced.
constexpr Nanos kLeftoverLimit = 10 * kSecond;
// How long the template may be silent while a restart needs it, besides the time of a build.
constexpr Nanos kMuteLimit = 4 * kSecond;
constexpr Nanos kTraceWait = 100 * kMillisecond;

}  // namespace

Pool::Pool(EventLoop& loop, control::CreateT request, Fd socket, Process process,
           Callback on_closed)
    : request_(std::move(request)),
      on_closed_(std::move(on_closed)),
      set_(loop, std::move(socket), std::move(process), !request_.name.empty(),
           {[this](Worker& worker, Message& message) {
              or_close([&] { on_answer(worker, message); });
            },
            [this](Worker& worker, State was, const control::ExitedT& exit) {
              or_close([&] { on_exit(worker, was, exit); });
            },
            [this] { on_measured(); },
            [this] {
              if (phase_ == Phase::kClosing) return closer_->look();
              close({}, failure(Fault::WorkerDied,
                                "the pool's template (the process from which its workers are "
                                "forked) ended, and the workers with it. "
                                "If it printed an error, that is the cause."));
            }}),
      builder_(request_, set_),
      ticker_(loop),
      waiter_(loop),
      build_timer_(loop),
      loop_(loop) {
  builder_.label = request_.label;
  // Begin from the event loop, so that the trainer is attached by the time that a build can fail.
  ticker_.after(0, [this] { or_close([&] { builder_.begin(); }); });
}

template <class Step>
void Pool::or_close(const Step& step) {
  try {
    step();
  } catch (const TooLarge& error) {
    close(Patience::unattended(), failure(Fault::NoMemory, error.what()));
  } catch (const std::exception& error) {
    close(Patience::unattended(), failure(Fault::Other, error.what()));
  }
}

std::string Pool::title() const {
  std::string title = request_.name.empty() ? builder_.label : request_.name;
  std::ranges::replace_if(title, [](unsigned char c) { return c < ' '; }, '?');
  return title;
}

const WorkerView* Pool::view_of(const Worker& worker) const {
  return order_.empty() ? nullptr : &batch_->workers[worker.index];
}

void Pool::on_answer(Worker& worker, Message& message) {
  if (worker.state != State::kBuilding) throw ProtocolError("a worker spoke out of turn");
  if (const control::MakingT* making = message.body.AsMaking()) {
    if (making->done) return build_timer_.cancel();
    return build_timer_.after(kLongWait, [this] { or_close([&] { builder_.stop_waiting(); }); });
  }
  control::BuiltT* built = message.body.AsBuilt();
  const control::FailureT* failed = message.body.AsFailure();
  if (built == nullptr && failed == nullptr) throw ProtocolError("a worker gave no answer");

  if (phase_ == Phase::kBuilding) {
    if (failed != nullptr) return close(Patience::unattended(), *failed);
    if (builder_.on_built(worker, *built)) open();
    return;
  }
  if (built != nullptr) {
    serve(worker);
    return end_restart(worker, std::nullopt);
  }
  WorkerSet::stop(worker);
  end_restart(worker, death(control::Cause::BuildFailed, failed->text));
}

void Pool::on_exit(Worker& worker, State was, const control::ExitedT& exit) {
  worker.killer.cancel();
  if (phase_ == Phase::kClosing) {
    if (set_.all(State::kGone)) closer_->look();
    return;
  }
  if (was == State::kStopping) {
    if (phase_ == Phase::kBuilding) return builder_.on_stopped();
    if (worker.replacing) rebuild(worker);
    return;
  }

  const uint64_t step = 1 + (window_ ? window_->total_steps() / request_.num_envs : 0);
  const control::DeathT report =
      report_death(worker, exit, was == State::kServing ? view_of(worker) : nullptr, step);
  if (phase_ == Phase::kBuilding) {
    return close(Patience::unattended(), failure(Fault::WorkerDied, report.text));
  }
  log::info(title() + ": " + report.text);
  if (was == State::kBuilding) return end_restart(worker, report);
  tell(Message::event(report));
}

void Pool::open() {
  const control::ShapeT shape = builder_.shape();
  segment_ = Batch::create_segment(shape);
  window_.reset();
  batch_.emplace(shape, segment_.get(), make_memfd("envring-spill"));
  window_.emplace(*batch_);
  order_ = builder_.order();
  for (uint32_t index = 0; index < order_.size(); ++index) order_[index]->index = index;
  for (Worker* worker : order_) serve(*worker);
  build_time_ = now() - began_;
  phase_ = Phase::kReady;
  log::info(title() + ": ready, with " + std::to_string(request_.num_envs) + " " +
            (builder_.reason.empty() ? "Native" : "Python") + " envs");
  tick();
  admit();
}

void Pool::serve(Worker& worker) {
  view_of(worker)->clear();
  control::ServeT orders;
  orders.shape = std::make_unique<control::ShapeT>(builder_.shape());
  orders.worker = worker.index;
  orders.max_memory = builder_.max_memory();
  orders.keeps_changes = builder_.keeps_changes();
  worker.state = State::kServing;
  worker.link->send(Message(std::move(orders), std::array{segment_.get(), batch_->spill.get()}));
}

void Pool::attach(Link& link, uint64_t request, pid_t pid, bool fresh, bool renews) {
  trainer_ = {.link = &link,
              .pid = pid,
              .fresh = fresh,
              .renews = renews,
              .attaching = request,
              .since = now()};
  or_close([&] { admit(); });
}

void Pool::detach() {
  trainer_.reset();
  for (Worker* worker : order_) {
    if (worker->replacing) worker->replacing = 0;
  }
  waiter_.cancel();
  idle_since_ = now();
}

void Pool::admit() {
  if (!trainer_ || phase_ != Phase::kReady) return;
  // Wake the workers: the last trainer may have died between pushing a command and ringing.
  const Doorbell commands(batch_->header->commands);
  commands.announce(1);
  commands.wake(Doorbell::kEveryone);
  const bool late = now() - trainer_->since > kLeftoverLimit + (3 * build_time_);
  if (late) trainer_->since = now();
  bool at_rest = true;
  for (Worker* worker : order_) {
    if (worker->state == State::kServing && view_of(*worker)->idle()) continue;
    at_rest = false;
    if (worker->state == State::kGone || late) restart(*worker, 0, false);
  }
  if (at_rest && std::exchange(trainer_->renews, false)) {
    log::info(title() + ": making its envs anew");
    for (uint32_t env = 0; env < request_.num_envs; ++env) batch_->write_changes(env, "");
    for (Worker* worker : order_) restart(*worker, 0, true);
    trainer_->since = now();
    at_rest = false;
  }
  if (!at_rest) return waiter_.after(2 * kMillisecond, [this] { or_close([&] { admit(); }); });

  for (const WorkerView& view : batch_->workers) {
    for (const LaneView& lane : view.lanes)
      lane.block->completions.head = lane.block->completions.tail.load();
  }
  batch_->header->trainer.asleep = 0;
  control::AttachedT attached;
  attached.shape = std::make_unique<control::ShapeT>(builder_.shape());
  attached.reason = builder_.reason;
  attached.surprising = builder_.surprising;
  attached.build_seconds = to_seconds(build_time_);
  attached.value = builder_.facts;
  attached.origin = builder_.origin;
  attached.max_worker_memory = request_.max_worker_memory;
  attached.is_named = !request_.name.empty();
  attached.fresh = trainer_->fresh;
  attached.built_twice = trainer_->fresh && builder_.started_over();
  trainer_->link->answer(
      std::exchange(trainer_->attaching, 0),
      Message(std::move(attached), std::array{segment_.get(), batch_->spill.get()}));
}

void Pool::handle(const Message& request) {
  if (!admitted()) throw ProtocolError("a request came before the pool was attached");
  if (phase_ != Phase::kReady) return;  // the trainer has been told that the pool has ended
  const auto worker_at = [&](uint32_t index) -> Worker& {
    if (index >= order_.size()) throw ProtocolError("there is no such worker");
    return *order_[index];
  };
  if (const control::RestartT* order = request.body.AsRestart()) {
    Worker& worker = worker_at(order->worker);
    log::info(title() + ": replacing " + name_of(worker) + ": " + order->reason);
    or_close([&] { restart(worker, request.request, order->gently); });
  } else if (const control::TraceT* trace = request.body.AsTrace()) {
    Worker& worker = worker_at(trace->worker);
    set_.signal(worker, kTraceSignal);
    waiter_.after(kTraceWait, [this, &worker, number = request.request] {
      control::ReportT report;
      report.value = Value::text(worker.take_last_words()).encode_for_message();
      trainer_->link->answer(number, Message(std::move(report)));
    });
  } else {
    trainer_->wants_stats = request.request;
    set_.measure();
  }
}

void Pool::restart(Worker& worker, uint64_t request, bool gently) {
  worker.replacing = request;
  if (worker.state == State::kGone) return rebuild(worker);
  // on_exit() starts the new process once the old one is gone.
  stop(worker);
  worker.killer.after(gently ? unattended_grace() : 0,
                      [this, &worker] { set_.signal(worker, SIGKILL); });
}

void Pool::rebuild(Worker& worker) {
  ++worker.restarts;
  builder_.rebuild(worker);
}

void Pool::end_restart(Worker& worker, std::optional<control::DeathT> failed) {
  const uint64_t request = std::exchange(worker.replacing, std::nullopt).value_or(0);
  if (request != 0) {
    trainer_->link->answer(request, failed ? Message(*failed) : Message(control::DoneT()));
  } else if (failed && trainer_) {
    close(Patience::unattended(), failure(Fault::WorkerDied, failed->text));
  }
}

void Pool::stop(Worker& worker) {
  if (worker.state == State::kServing) {
    view_of(worker)->block->stop = 1;
    const Doorbell commands(batch_->header->commands);
    commands.announce(1);
    commands.wake(Doorbell::kEveryone);
  }
  WorkerSet::stop(worker);
}

void Pool::close(Patience patience, std::optional<control::FailureT> why) {
  if (closer_) return closer_->hurry(patience);
  phase_ = Phase::kClosing;
  if (why && !tell(Message::event(*why)) && trainer_) {
    trainer_->link->answer(trainer_->attaching, Message(*why));
  }
  if (why && (!trainer_ || !request_.name.empty()) && why->fault != Fault::Stopped) {
    log::error(title() + ": " + why->text);
  }
  ticker_.cancel();
  waiter_.cancel();
  build_timer_.cancel();
  std::vector<const Worker*> building;
  for (Worker& worker : set_.workers) {
    if (worker.state == State::kBuilding) building.push_back(&worker);
    stop(worker);
  }
  const auto is_busy = [this, building](const Worker& worker) {
    const WorkerView* view = view_of(worker);
    const auto working = [](const LaneView& lane) { return lane.block->working.load() != 0; };
    return std::ranges::count(building, &worker) > 0 ||
           (view != nullptr && std::ranges::any_of(view->lanes, working));
  };
  closer_ = std::make_unique<Closer>(loop_, set_, patience, is_busy, [this] {
    phase_ = Phase::kClosed;
    const Callback last = on_closed_;
    last();
  });
}

void Pool::tick() {
  stepped_ = window_->sample();
  // Count ticks and not time, since time also passes while the whole job is suspended.
  if (++mute_ticks_ > 2) answer_stats();
  if (mute_ticks_ * kTick > kMuteLimit + (3 * build_time_) &&
      std::ranges::any_of(order_,
                          [](const Worker* worker) { return worker->replacing.has_value(); })) {
    return close(
        {},
        failure(Fault::WorkerDied,
                "a worker must be replaced, and the pool's template (the process from which "
                "workers are forked) does not answer. It may have been stopped. Close this pool "
                "and make a new one."));
  }
  set_.measure();
  ticker_.after(kTick, [this] { tick(); });
}

void Pool::on_measured() {
  if (closer_) closer_->on_template_answered();
  if (phase_ != Phase::kReady) return;
  mute_ticks_ = 0;
  // Sample memory only while the pool steps, so that a pause does not hide a leak.
  for (size_t i = 0; stepped_ && i < order_.size(); ++i) {
    Worker& worker = *order_[i];
    if (worker.state != State::kServing) continue;
    worker.trend.add(now(), worker.rss_bytes);
    if (worker.warned_of_growth || worker.trend.steady_growth() == 0) continue;
    worker.warned_of_growth = true;
    control::NoticeT notice;
    notice.text = describe_growth(worker);
    log::info(title() + ": " + notice.text);
    tell(Message::event(std::move(notice)));
  }
  stepped_ = false;
  answer_stats();
}

void Pool::answer_stats() {
  if (!trainer_ || trainer_->wants_stats == 0) return;
  control::ReportT report;
  report.value = stats().encode_for_message();
  trainer_->link->answer(std::exchange(trainer_->wants_stats, 0), Message(std::move(report)));
}

bool Pool::tell(Message event) {
  if (!admitted()) return false;
  trainer_->link->send(std::move(event));
  batch_->header->events.fetch_add(1);
  // The futex word must change too, or a trainer that is about to sleep would miss the wake.
  const Doorbell completions(batch_->header->completions);
  completions.announce(1);
  completions.wake(Doorbell::kEveryone);
  return true;
}

Value Pool::stats() const {
  constexpr std::array kPhases = {"building", "idle", "closing", "closed"};
  const bool ready = phase_ == Phase::kReady;
  Value stats = Value::dict();
  stats.set("name", request_.name.empty() ? Value() : Value::text(request_.name))
      .set("env", Value::text(builder_.label))
      .set("num_envs", Value::integer(request_.num_envs))
      .set("backend", Value::text(builder_.reason.empty() ? "native" : "python"))
      .set("reason", builder_.reason.empty() ? Value() : Value::text(builder_.reason))
      .set("state",
           Value::text(ready && held() ? "attached" : kPhases.at(static_cast<size_t>(phase_))))
      .set("trainer_pid", held() ? Value::integer(trainer_pid()) : Value());
  Value workers = Value::list();
  for (const Worker* worker : order_) {
    workers.append(worker_stats(*worker, *view_of(*worker)));
  }
  if (window_) window_->report(stats);
  return stats.set("workers", workers);
}

}  // namespace envring::server

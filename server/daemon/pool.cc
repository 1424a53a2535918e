#include "server/daemon/pool.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "proto/signals.h"
#include "server/daemon/pool_report.h"
#include "shared/doorbell.h"
#include "shared/log.h"

namespace envring::server {
namespace {

using control::Fault;
using State = Worker::State;

constexpr Nanos kTick = 500 * kMillisecond;
// A worker that is still in a command this long after a stop is interrupted.
constexpr Nanos kInterruptAfter = kSecond;
// How long a new trainer waits for the commands that the last one left, before the worker is
// replaced.
constexpr Nanos kLeftoverLimit = 10 * kSecond;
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
            [this](Worker& worker, State was, const std::string& how) {
              or_close([&] { on_exit(worker, was, how); });
            },
            [this] { on_measured(); },
            [this] {
              if (phase_ == Phase::kClosing) return hurry(0);
              close(0, failure(Fault::WorkerDied,
                               "the pool's template ended, and its workers with it. "
                               "If it printed an error, that is the cause."));
            }}),
      builder_(request_, set_),
      ticker_(loop),
      waiter_(loop),
      killer_(loop) {
  builder_.label = request_.label;
  // From the loop, so that a failure finds the trainer attached.
  ticker_.after(0, [this] { or_close([&] { builder_.begin(); }); });
}

template <class Step>
void Pool::or_close(const Step& step) {
  try {
    step();
  } catch (const TooLarge& error) {
    close(kDefaultGrace, failure(Fault::NoMemory, error.what()));
  } catch (const std::exception& error) {
    close(kDefaultGrace, failure(Fault::Other, error.what()));
  }
}

std::string Pool::title() const { return request_.name.empty() ? builder_.label : request_.name; }

const WorkerView* Pool::view_of(const Worker& worker) const {
  const auto found = std::ranges::find(order_, &worker);
  return found == order_.end() ? nullptr : &batch_->workers[found - order_.begin()];
}

void Pool::on_answer(Worker& worker, Message& message) {
  if (worker.state != State::kBuilding) throw ProtocolError("a worker spoke out of turn");
  control::BuiltT* built = message.body.AsBuilt();
  const control::FailureT* failed = message.body.AsFailure();
  if (built == nullptr && failed == nullptr) throw ProtocolError("a worker gave no answer");

  if (phase_ == Phase::kBuilding) {
    if (failed != nullptr) return close(kDefaultGrace, *failed);
    if (builder_.on_built(worker, *built)) open();
  } else if (failed != nullptr) {
    WorkerSet::stop(worker);
    answer_restart(worker, std::move(message));
  } else {
    serve(worker);
    answer_restart(worker, Message(control::DoneT()));
  }
}

void Pool::on_exit(Worker& worker, State was, const std::string& how) {
  if (phase_ == Phase::kClosing) {
    if (set_.all(State::kGone)) hurry(0);
    return;
  }
  if (was == State::kStopping) {
    if (phase_ == Phase::kBuilding) return builder_.on_stopped();
    if (trainer_ && trainer_->restarting == &worker) restart(worker, false);
    return;
  }

  const uint32_t envs = request_.num_envs;
  const WorkerView* view = was == State::kServing ? view_of(worker) : nullptr;
  const std::string text =
      describe_death(worker, envs, how, view, 1 + (window_ ? window_->total_steps() / envs : 0));
  if (phase_ == Phase::kBuilding) return close(kDefaultGrace, failure(Fault::WorkerDied, text));
  log::info(title() + ": " + text);
  if (was == State::kBuilding)
    return answer_restart(worker, Message(failure(Fault::WorkerDied, text)));
  if (!trainer_ || !trainer_->admitted) return;
  control::WorkerEndedT ended;
  ended.worker = view - batch_->workers.data();
  ended.text = text;
  tell(Message(std::move(ended)));
}

void Pool::open() {
  const control::ShapeT shape = builder_.shape();
  segment_ = Batch::create_segment(shape);
  batch_.emplace(shape, segment_.get(), make_memfd("envring-spill"));
  window_.emplace(*batch_);
  order_ = builder_.order();
  for (Worker* worker : order_) serve(*worker);
  phase_ = Phase::kReady;
  log::info(title() + ": ready, with " + std::to_string(request_.num_envs) + " " +
            control::EnumNameBackend(builder_.backend()) + " envs");
  tick();
  admit();
}

void Pool::serve(Worker& worker) {
  const WorkerView* view = view_of(worker);
  view->clear();
  control::ServeT orders;
  orders.shape = std::make_unique<control::ShapeT>(builder_.shape());
  orders.worker = view - batch_->workers.data();
  orders.max_memory = worker.native ? 0 : request_.max_worker_memory;
  worker.state = State::kServing;
  worker.link->send(Message(std::move(orders), std::array{segment_.get(), batch_->spill.get()}));
}

void Pool::attach(Link& link, pid_t pid, bool fresh) {
  trainer_ = {.link = &link, .pid = pid, .fresh = fresh, .since = now()};
  or_close([&] { admit(); });
}

void Pool::detach() {
  trainer_.reset();
  waiter_.cancel();
  idle_since_ = now();
}

void Pool::admit() {
  if (!trainer_ || phase_ != Phase::kReady) return;
  // The last trainer may have died in mid-step, even between a push and its ring.
  const Doorbell commands(batch_->header->commands);
  commands.announce(1);
  commands.wake(Doorbell::kEveryone);
  bool at_rest = trainer_->restarting == nullptr;
  for (Worker* worker : order_) {
    if (worker->state == State::kServing && view_of(*worker)->idle()) continue;
    at_rest = false;
    const bool stuck =
        worker->state != State::kBuilding && now() - trainer_->since > kLeftoverLimit;
    if (trainer_->restarting == nullptr && (worker->state == State::kGone || stuck))
      restart(*worker, false);
  }
  if (!at_rest) return waiter_.after(2 * kMillisecond, [this] { or_close([&] { admit(); }); });

  for (const WorkerView& view : batch_->workers) {
    for (const LaneView& lane : view.lanes)
      lane.block->completions.head = lane.block->completions.tail.load();
  }
  batch_->header->trainer.asleep = 0;
  control::AttachedT attached;
  attached.shape = std::make_unique<control::ShapeT>(builder_.shape());
  attached.backend = builder_.backend();
  attached.reason = builder_.reason;
  attached.value = builder_.facts;
  attached.max_worker_memory = request_.max_worker_memory;
  attached.fresh = trainer_->fresh;
  attached.built_twice = trainer_->fresh && builder_.started_over();
  trainer_->admitted = true;
  trainer_->link->send(
      Message(std::move(attached), std::array{segment_.get(), batch_->spill.get()}));
}

void Pool::handle(const Message& request) {
  if (!trainer_ || !trainer_->admitted || phase_ != Phase::kReady) return;
  const auto worker_at = [&](uint32_t index) -> Worker& {
    if (index >= order_.size()) throw ProtocolError("there is no such worker");
    return *order_[index];
  };
  if (const control::RestartT* order = request.body.AsRestart()) {
    Worker& worker = worker_at(order->worker);
    log::info(title() + ": replacing " + name_of(worker, request_.num_envs) + ": " + order->reason);
    or_close([&] { restart(worker, order->gently); });
  } else if (const control::TraceT* trace = request.body.AsTrace()) {
    Worker& worker = worker_at(trace->worker);
    set_.signal(worker, kTraceSignal);
    waiter_.after(kTraceWait, [this, &worker] {
      control::ReportT report;
      report.value = Value::text(worker.take_last_words()).encode_for_message();
      trainer_->link->send(Message(std::move(report)));
    });
  } else {
    trainer_->wants_stats = true;
    set_.measure();
  }
}

void Pool::restart(Worker& worker, bool gently) {
  trainer_->restarting = &worker;
  if (worker.state == State::kGone) {
    killer_.cancel();
    ++worker.restarts;
    return builder_.rebuild(worker);
  }
  // on_exit() comes back here.
  stop(worker);
  killer_.after(gently ? kDefaultGrace : 0, [this, &worker] { set_.signal(worker, SIGKILL); });
}

void Pool::answer_restart(Worker& worker, Message answer) {
  if (!trainer_ || trainer_->restarting != &worker) return;
  trainer_->restarting = nullptr;
  if (trainer_->admitted) return trainer_->link->send(std::move(answer));
  trainer_->since = now();
  if (const control::FailureT* failed = answer.body.AsFailure()) close(kDefaultGrace, *failed);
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

void Pool::close(Nanos grace, std::optional<control::FailureT> why) {
  if (phase_ >= Phase::kClosing) return;
  phase_ = Phase::kClosing;
  if (why && trainer_) tell(Message(*why));
  if (why && (!trainer_ || !request_.name.empty()) && why->fault != Fault::Stopped) {
    log::error(title() + ": " + why->text);
  }
  ticker_.cancel();
  waiter_.cancel();
  std::vector<Worker*> building;
  for (Worker& worker : set_.workers) {
    if (worker.state == State::kBuilding) building.push_back(&worker);
    stop(worker);
  }
  const Nanos deadline = now() + grace;
  killer_.after(
      set_.all(State::kGone) ? 0 : std::min(grace, kInterruptAfter), [this, building, deadline] {
        for (Worker& worker : set_.workers) {
          const WorkerView* view = view_of(worker);
          const auto working = [](const LaneView& lane) { return lane.block->working.load() != 0; };
          if (std::ranges::count(building, &worker) > 0 ||
              (view != nullptr && std::ranges::any_of(view->lanes, working))) {
            set_.signal(worker, kInterruptSignal);
          }
        }
        hurry(deadline);
      });
}

void Pool::hurry(Nanos deadline) {
  killer_.cancel();
  if (set_.all(State::kGone)) {
    return set_.finish([this] {
      phase_ = Phase::kClosed;
      const Callback last = on_closed_;
      last();
    });
  }
  killer_.after(deadline - now(), [this] {
    for (const Worker& worker : set_.workers) {
      if (worker.state == State::kGone) continue;
      log::warn(name_of(worker, request_.num_envs) +
                " did not close its envs in time, and is killed. "
                "ENVRING_CLOSE_TIMEOUT gives it more seconds.");
      set_.signal(worker, SIGKILL);
    }
    // A template that does not answer must not keep the pool open.
    killer_.after(kSecond, [this] {
      for (Worker& worker : set_.workers) worker.state = State::kGone;
      hurry(0);
    });
  });
}

void Pool::tick() {
  stepped_ = window_->sample();
  set_.measure();
  ticker_.after(kTick, [this] { tick(); });
}

void Pool::on_measured() {
  if (phase_ != Phase::kReady) return;
  // Only while it steps, so that a pause does not hide a leak.
  for (size_t i = 0; stepped_ && i < order_.size(); ++i) {
    Worker& worker = *order_[i];
    if (worker.state != State::kServing || builder_.is_twin(worker)) continue;
    worker.trend.add(now(), worker.rss_bytes);
    if (worker.warned_of_growth || worker.trend.steady_growth() == 0) continue;
    worker.warned_of_growth = true;
    control::NoticeT notice;
    notice.text = describe_growth(worker, request_.num_envs);
    log::info(title() + ": " + notice.text);
    if (trainer_ && trainer_->admitted) tell(Message(std::move(notice)));
  }
  stepped_ = false;
  if (trainer_ && std::exchange(trainer_->wants_stats, false)) {
    control::ReportT report;
    report.value = stats().encode_for_message();
    trainer_->link->send(Message(std::move(report)));
  }
}

bool Pool::forward(Message message) {
  if (!trainer_ || !trainer_->admitted) return false;
  tell(std::move(message));
  return true;
}

void Pool::tell(Message message) {
  trainer_->link->send(std::move(message));
  if (!batch_) return;
  batch_->header->notices.fetch_add(1);
  Doorbell(batch_->header->completions).wake(Doorbell::kEveryone);
}

Value Pool::stats() const {
  constexpr std::array kPhases = {"building", "idle", "closing", "closed"};
  const bool ready = phase_ == Phase::kReady;
  Value stats = Value::dict();
  stats.set("name", request_.name.empty() ? Value() : Value::text(request_.name))
      .set("env", Value::text(builder_.label))
      .set("num_envs", Value::integer(request_.num_envs))
      .set("backend",
           Value::text(builder_.backend() == control::Backend::Native ? "native" : "python"))
      .set("state",
           Value::text(ready && held() ? "attached" : kPhases.at(static_cast<size_t>(phase_))))
      .set("trainer_pid", held() ? Value::integer(trainer_pid()) : Value());
  Value workers = Value::list();
  for (const Worker* worker : order_) {
    if (!builder_.is_twin(*worker)) workers.append(worker_stats(*worker, *view_of(*worker)));
  }
  if (window_) window_->report(stats);
  return stats.set("workers", workers);
}

}  // namespace envring::server

#include "client/src/recovery/supervisor.h"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

#include "client/src/errors.h"
#include "shared/data_plane/batch.h"
#include "shared/system/channel.h"

namespace envring::client {
namespace {

using control::Cause;
using enum WorkerState;

constexpr std::optional<WorkerState> kWrong;
// A worker's next state. While it is being replaced, a death is news of its old process. A serving
// worker is replaced when it is past its memory limit.
// clang-format off
constexpr std::array<std::array<std::optional<WorkerState>, 5>, 4> kNext = {{
    //                 kDeath      kReplacing  kReplaced   kRestored  kSetback
    /* kServing   */ {{kLost,      kReplacing, kWrong,     kWrong,    kLost}},
    /* kLost      */ {{kLost,      kReplacing, kWrong,     kWrong,    kLost}},
    /* kReplacing */ {{kReplacing, kWrong,     kRestoring, kWrong,    kLost}},
    /* kRestoring */ {{kLost,      kWrong,     kWrong,     kServing,  kLost}},
}};
// clang-format on

// A crash loop is this many strikes, with no worker that proved itself in between.
constexpr uint32_t kMaxStrikes = 10;
constexpr uint32_t kResetRetries = 2;
constexpr uint64_t kStepsThatProveAWorker = 20;

bool is_from_outside(Cause cause) { return cause == Cause::Killed || cause == Cause::NodeLost; }

uint32_t strikes_for(const control::DeathT& death) {
  if (death.cause == Cause::Interrupted || (is_from_outside(death.cause) && death.was_idle)) {
    return 0;
  }
  return death.cause == Cause::BuildStuck ? 4 : 1;  // a stuck build costs a long wait
}

std::string advice_on(const control::DeathT& death, control::Role role) {
  if (death.cause == Cause::Deadlocked) return "";
  const bool may_leak = death.cause == Cause::Killed && role == control::Role::Python;
  return std::string(may_leak ? "\nIf it ran out of memory, set max_worker_memory; to" : "\nTo") +
         " carry on after a crash, set on_failure=\"restart\".";
}

}  // namespace

Supervisor::Supervisor(const std::vector<Post>& posts, bool restart) : restart_(restart) {
  for (const Post& post : posts) workers_.push_back({post});
}

void Supervisor::check() const {
  if (state_ == PoolState::kClosed) throw Error("the pool is closed");
  if (state_ != PoolState::kOpen) throw_failure(error_);
}

void Supervisor::end(PoolState state, const control::FailureT& error) {
  if (state_ == PoolState::kOpen) error_ = error;
  state_ = std::max(state_, state);
}

std::optional<size_t> Supervisor::next_to_replace() const {
  if (state_ != PoolState::kOpen || lost_.empty()) return std::nullopt;
  return *lost_.begin();
}

bool Supervisor::retries_reset(size_t worker) const {
  return workers_.at(worker).failed_resets < kResetRetries;
}

bool Supervisor::apply(size_t worker, Event event) {
  if (worker >= workers_.size()) throw ProtocolError("there is no such worker");
  WorkerState& state = workers_[worker].state;
  const std::optional next = kNext[static_cast<size_t>(state)][static_cast<size_t>(event)];
  if (!next) throw std::logic_error("a worker's replacement is out of order");
  return std::exchange(state, *next) != *next;
}

void Supervisor::on_death(size_t worker, const control::DeathT& death) {
  const bool is_new = worker < workers_.size() && state(worker) == kRestoring;
  control::DeathT known = death;
  if (is_new && death.cause == Cause::Stuck) known.cause = Cause::BuildStuck;
  if (apply(worker, Event::kDeath)) lose(worker, known);
}

void Supervisor::on_setback(size_t worker, const control::DeathT& death) {
  if (apply(worker, Event::kSetback)) lose(worker, death);
}

void Supervisor::on_replacing(size_t worker) {
  apply(worker, Event::kReplacing);
  lost_.erase(worker);
}

void Supervisor::on_replaced(size_t worker) { apply(worker, Event::kReplaced); }

void Supervisor::on_restored(size_t worker) {
  apply(worker, Event::kRestored);
  workers_[worker].death.reset();
}

void Supervisor::on_steps(size_t worker, uint64_t steps, bool ended_an_episode) {
  workers_.at(worker).steps += steps;
  workers_[worker].ended_an_episode |= ended_an_episode;
}

void Supervisor::on_reset(size_t worker) {
  if (!retries_reset(worker)) workers_[worker].strikes = 0;
  workers_[worker].failed_resets = 0;
}

void Supervisor::lose(size_t index, const control::DeathT& death) {
  Worker& worker = workers_[index];
  const auto [role, begin, end] = worker.post;
  if (death.cause != Cause::Interrupted || !worker.death) worker.death = death;
  const auto fail = [&](const std::string& text) {
    this->end(PoolState::kFailed, failure(control::Fault::WorkerDied, text));
  };
  if (!restart_) return fail(death.text + advice_on(death, role));

  // A death from outside says little about the envs, so a single step then proves the worker.
  const uint64_t proof = is_from_outside(death.cause) ? 1 : kStepsThatProveAWorker * (end - begin);
  const bool proved = worker.steps >= proof || worker.ended_an_episode;
  worker.steps = 0;
  worker.ended_an_episode = false;
  worker.strikes = proved ? 0 : worker.strikes + strikes_for(death);
  worker.failed_resets += death.cause == Cause::ResetRaised;
  if (worker.strikes >= kMaxStrikes) {
    return fail("the worker of " + describe_envs(begin, end) +
                " is in a crash loop: its replacements keep failing. The last time:\n" +
                death.text);
  }
  lost_.insert(index);
}

}  // namespace envring::client

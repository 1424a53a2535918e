// The state of a pool and of each of its workers, and the rules of recovery.
//
// It is told what happened, and does nothing itself. A session carries its decisions out with
// processes, and a pool on Ray with nodes.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "control_generated.h"

namespace envring::client {

// A pool only moves down this list, and keeps the first error that it got on the way.
enum class PoolState : uint8_t {
  kOpen,
  kFailed,  // a worker is lost for good. The server still has the pool, and its statistics
  kEnded,   // the server no longer has the pool, or cannot be reached
  kClosed,
};

// supervisor.cc has the table of transitions.
enum class WorkerState : uint8_t {
  kServing,
  kLost,       // the worker needs a new process
  kReplacing,  // the server has been asked for a new process
  kRestoring,  // the new process's envs are being brought to where the trainer expects them
};

class Supervisor {
 public:
  struct Post {
    control::Role role;
    uint32_t begin;
    uint32_t end;
  };

  // Without `restart`, the loss of a worker fails the pool.
  Supervisor(const std::vector<Post>& posts, bool restart);

  // Whether a worker that is lost from now on is replaced. If not, its loss fails the pool.
  bool restarts() const { return restart_; }
  void set_restart(bool restart) { restart_ = restart; }

  PoolState state() const { return state_; }
  WorkerState state(size_t worker) const { return workers_.at(worker).state; }
  // Throws the pool's error unless the pool is open.
  void check() const;
  // Whether the pool is open, and has no worker to replace.
  bool all_well() const { return state_ == PoolState::kOpen && lost_.empty(); }
  // A worker to replace now.
  std::optional<size_t> next_to_replace() const;
  // Why a worker that is not serving was lost.
  const control::DeathT& death(size_t worker) const { return workers_.at(worker).death.value(); }
  // Whether a reset that raises is retried in a new worker. If not, the error is the caller's
  // mistake, such as a bad seed.
  bool retries_reset(size_t worker) const;

  // The worker's process has ended, or is given up.
  void on_death(size_t worker, const control::DeathT& death);
  void on_replacing(size_t worker);
  void on_replaced(size_t worker);
  void on_restored(size_t worker);
  // A replacement has failed at any stage, or was interrupted.
  void on_setback(size_t worker, const control::DeathT& death);
  // The trainer has received `steps` results from the worker.
  void on_steps(size_t worker, uint64_t steps, bool ended_an_episode);
  void on_reset(size_t worker);

  // Moves the pool on to `state`, unless it is there or past it.
  void end(PoolState state, const control::FailureT& error);

 private:
  enum class Event : uint8_t { kDeath, kReplacing, kReplaced, kRestored, kSetback };
  struct Worker {
    Post post;
    WorkerState state = WorkerState::kServing;
    std::optional<control::DeathT> death;
    uint32_t strikes = 0;
    uint32_t failed_resets = 0;  // in a row
    // Progress since the worker was last replaced.
    uint64_t steps = 0;
    bool ended_an_episode = false;
  };

  // Applies the event to the worker's state, and returns whether the state changed.
  bool apply(size_t worker, Event event);
  void lose(size_t index, const control::DeathT& death);

  bool restart_;
  PoolState state_ = PoolState::kOpen;
  control::FailureT error_;
  std::vector<Worker> workers_;
  std::set<size_t> lost_;
};

}  // namespace envring::client

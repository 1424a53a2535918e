#include "server/worker/driver.h"

#include <unistd.h>

#include <cmath>

#include "envring/env.h"
#include "shared/system/machine.h"

namespace envring::worker {

Driver::Driver(Envs& envs, Batch& batch, LaneBlock& lane, uint64_t max_memory)
    : envs_(envs), batch_(batch), lane_(lane), max_memory_(max_memory) {}

void Driver::run(const Entry& command) {
  const Records results = batch_.results;
  uint8_t* const status = batch_.status;
  for (uint32_t env = command.begin; env < command.end(); ++env) {
    if (!results.empty(env)) results.prefetch<true>(env);
    results.clear(env);
    if (status[env] > kEnded) status[env] &= kEnded;
  }
  if (command.op == Op::kStep) return step(command);

  for (uint32_t env = command.begin; env < command.end(); ++env) {
    const std::string_view request = batch_.requests.read(env, buffer_);
    if (command.op == Op::kReset) {
      reset(env, request);
    } else {
      envs_.call(env, request);
    }
  }
  trim(buffer_);
}

void Driver::step(const Entry& command) {
  if (command.autoreset != Autoreset::kNextStep) return advance(command);

  // An env whose episode ended last time is reset in place of its step, which splits the range.
  const uint8_t* const status = batch_.status;
  Entry run = command;
  for (uint32_t env = command.begin; env < command.end(); ++env) {
    if ((status[env] & kEnded) == 0) continue;
    run.count = env - run.begin;
    advance(run);
    run.begin = env + 1;
    reset(env, {});
    batch_.clear_outcome(env);
  }
  run.count = command.end() - run.begin;
  advance(run);
}

void Driver::advance(Entry run) {
  if (run.count == 0) return;
  envs_.step(run);
  const uint8_t* const terminated = batch_.terminated;
  const uint8_t* const truncated = batch_.truncated;
  for (uint32_t env = run.begin; env < run.end(); ++env) {
    if ((terminated[env] | truncated[env]) != 0) end_episode(env, run.autoreset);
  }
}

void Driver::end_episode(uint32_t env, Autoreset mode) {
  uint8_t& status = batch_.status[env];
  if ((status & kFailed) != 0) return;
  if (const Episode& episode = envs_.episode(env); status == 0 && std::isfinite(episode.total)) {
    add_to(lane_.episode_returns, episode.total);
    add_to(lane_.episode_steps, episode.steps);
    add_to(lane_.episodes, 1);
  }
  status |= kEnded;
  // A plug-in in C may write any number for true, and NumPy's bools must be 0 or 1.
  batch_.terminated[env] = batch_.terminated[env] != 0;
  batch_.truncated[env] = batch_.truncated[env] != 0;
  if (max_memory_ != 0 && resident_bytes(getpid()) > max_memory_) status |= kSpent;
  if (mode != Autoreset::kSameStep) return;

  batch_.append_final_rows(env);
  if ((status & kSpent) == 0) reset(env, {});
}

void Driver::reset(uint32_t env, std::string_view request) {
  envs_.reset(env, request);
  if ((batch_.status[env] & kFailed) == 0) batch_.status[env] = 0;
}

}  // namespace envring::worker

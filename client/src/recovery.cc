#include "client/src/recovery.h"

#include <random>

#include "shared/calls.h"
#include "shared/result.h"

namespace envring::client {
namespace {

using control::Call;
using control::Cause;

// A reset request whose seed is far from the small ones that people pick, and within what every
// library accepts.
std::string reset_with_a_new_seed() {
  std::random_device entropy("/dev/urandom");
  return Value::tuple({Value::integer((entropy() >> 2) | (1U << 30)), Value()}).encode();
}

}  // namespace

Recovery::Recovery(Batch& batch, Exchange& exchange, Supervisor& supervisor, Lookout& lookout,
                   const Settings& settings)
    : batch_(batch),
      exchange_(exchange),
      supervisor_(supervisor),
      lookout_(lookout),
      settings_(settings) {}

void Recovery::remember(uint32_t env, const std::string& key,
                        std::function<std::string()> request) {
  std::erase_if(replays_[env], [&](const Replay& replay) { return replay.first == key; });
  replays_[env].emplace_back(key, std::move(request));
}

void Recovery::push(Op op, uint32_t begin, uint32_t end) {
  trim(buffer_);
  for (uint32_t env = begin; episodes_.any() && op == Op::kStep && env < end; ++env) {
    if (!episodes_.is_lost(env)) continue;
    if (env > begin) exchange_.push(settings_.command(op, begin, env));
    episodes_.truncate(env, settings_.autoreset);
    exchange_.complete(env, op);
    begin = env + 1;
  }
  if (end > begin) exchange_.push(settings_.command(op, begin, end));
}

void Recovery::keep_losses() {
  for (uint32_t env = 0; episodes_.any() && env < batch_.num_envs; ++env) {
    const bool was_cut = exchange_.turn(env) == Turn::kReady && exchange_.last_op(env) == Op::kStep;
    if (!was_cut || !episodes_.is_lost(env)) continue;
    episodes_.take_back(env);
    exchange_.set(env, env + 1, Turn::kIdle);
  }
}

void Recovery::on_taken(uint32_t begin, uint32_t end) {
  for (uint32_t env = begin; (settings_.restart || episodes_.any()) && env < end; ++env) {
    const Op op = exchange_.last_op(env);
    const size_t worker = exchange_.worker_of(env);
    if (op == Op::kReset) supervisor_.on_reset(worker);
    if (is_call(op) || (batch_.status[env] & kFailed) != 0) continue;
    if (op == Op::kStep && !episodes_.is_lost(env)) {
      supervisor_.on_steps(worker, 1, (batch_.terminated[env] | batch_.truncated[env]) != 0);
    }
    episodes_.on_delivered(env);
  }
}

bool Recovery::inspect() {
  for (uint32_t env = 0; exchange_.ready() > 0 && env < batch_.num_envs; ++env) {
    const Op op = exchange_.last_op(env);
    if (exchange_.turn(env) != Turn::kReady || batch_.status[env] <= kEnded || is_call(op))
      continue;
    if ((batch_.status[env] & kFailed) == 0) {
      retire(env);
      return true;
    }
    const size_t worker = exchange_.worker_of(env);
    const EnvError error(batch_.results.read(env, buffer_));
    const bool envs_fault =
        op == Op::kStep ? episodes_.has_begun(env) : supervisor_.retries_reset(worker);
    if (!settings_.restart || error.bad_input || !envs_fault) continue;
    supervisor_.on_death(worker,
                         death(op == Op::kStep ? Cause::Raised : Cause::ResetRaised, error.text));
    return true;
  }
  return false;
}

void Recovery::revive(size_t worker) {
  const WorkerView& view = batch_.workers[worker];
  const control::DeathT lost = supervisor_.death(worker);
  for (uint32_t env = view.begin; env < view.end; ++env) {
    if (exchange_.turn(env) == Turn::kIdle) continue;
    // A timed call that hung, such as a frame, is not sent again, since it would hang again.
    const Op op = exchange_.last_op(env);
    const bool hung = op == Op::kTimedCall && lost.cause == Cause::Stuck && !lost.was_idle;
    owed_[env] = {op, std::string(batch_.requests.read(env, buffer_)), hung ? lost.text : ""};
  }
  const bool revived = lookout_.attempt(worker, [&] {
    lookout_.replace(worker, lost.cause == Cause::Raised || lost.cause == Cause::ResetRaised,
                     lost.text);
    for (uint32_t env = view.begin; env < view.end; ++env) {
      replay(env);
      if (!episodes_.has_begun(env)) continue;
      run(Op::kReset, env, reset_with_a_new_seed());
      episodes_.lose(env, lost.text);
    }
  });
  if (!revived) return;

  supervisor_.on_restored(worker);
  for (uint32_t env = view.begin; env < view.end; ++env) {
    if (const auto owed = owed_.extract(env)) send_again(env, owed.mapped());
  }
  exchange_.ring();
  settings_.warn("restarted a worker: " + lost.text);
}

void Recovery::send_again(uint32_t env, const Command& command) {
  batch_.requests.assign(env, command.request);
  if (command.refusal.empty()) return push(command.op, env, env + 1);
  std::string record;
  Writer(record).error(false, command.refusal);
  batch_.results.assign(env, record);
  batch_.status[env] |= kFailed;
  exchange_.complete(env, command.op);
}

void Recovery::retire(uint32_t env) {
  const size_t worker = exchange_.worker_of(env);
  std::string rows;
  batch_.copy_rows(env, rows);
  std::string record(batch_.results.read(env, buffer_));
  exchange_.set(env, env + 1, Turn::kIdle);
  owed_[env] = {Op::kStep};  // if the attempt fails, the step's result is lost with the worker
  const bool retired = lookout_.attempt(worker, [&] {
    // The new env takes over the random stream, so the episodes are those of a run with no limit.
    const std::string heritage = run(Op::kTimedCall, env, encode_call(Call::Bequeath));
    lookout_.replace(worker, true, "it is past max_worker_memory");
    replay(env);
    run(Op::kTimedCall, env,
        encode_call(Call::Inherit, Value::decode(find_part(heritage, Part::kReply))));
    if (settings_.autoreset == Autoreset::kSameStep) {
      record += run(Op::kReset, env, {});
    } else {
      batch_.set_rows(env, rows);
      batch_.status[env] = kEnded;
    }
  });
  if (!retired) return;
  supervisor_.on_restored(worker);
  owed_.erase(env);
  batch_.results.assign(env, record);
  exchange_.complete(env, Op::kStep);
}

void Recovery::replay(uint32_t env) {
  const auto found = replays_.find(env);
  if (found == replays_.end()) return;
  for (const auto& [key, request] : found->second) run(Op::kTimedCall, env, request());
}

std::string Recovery::run(Op op, uint32_t env, std::string_view request) {
  lookout_.run(op, env, request);
  std::string record(batch_.results.read(env, buffer_));
  if ((batch_.status[env] & kFailed) == 0) return record;
  lookout_.give_up(exchange_.worker_of(env), death(Cause::Raised, EnvError(record).text));
}

}  // namespace envring::client

#include "client/src/recovery/recovery.h"

#include <random>

#include "shared/data_plane/result.h"
#include "shared/values/calls.h"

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

Recovery::Recovery(Batch& batch, Exchange& exchange, Supervisor& supervisor, EventWaiter& waiter,
                   const Settings& settings)
    : batch_(batch),
      exchange_(exchange),
      supervisor_(supervisor),
      waiter_(waiter),
      settings_(settings) {}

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
    const bool was_cut =
        exchange_.state(env) == SlotState::kReady && exchange_.last_op(env) == Op::kStep;
    if (!was_cut || !episodes_.is_lost(env)) continue;
    episodes_.take_back(env);
    exchange_.set(env, env + 1, SlotState::kIdle);
  }
}

void Recovery::on_taken(uint32_t begin, uint32_t end) {
  const bool may_lose = settings_.restart || settings_.episodic;
  for (uint32_t env = begin; (may_lose || episodes_.any()) && env < end; ++env) {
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
    if (exchange_.state(env) != SlotState::kReady || batch_.status[env] <= kEnded || is_call(op))
      continue;
    if ((batch_.status[env] & kFailed) == 0) {
      retire(env);
      return true;
    }
    const size_t worker = exchange_.worker_of(env);
    const EnvError error(batch_.results.read(env, buffer_));
    const bool envs_fault = op == Op::kStep
                                ? episodes_.has_begun(env)
                                : !settings_.episodic && supervisor_.retries_reset(worker);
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
    if (exchange_.state(env) == SlotState::kIdle) continue;
    const Op op = exchange_.last_op(env);
    const bool hung =
        !traits_of(op).is_repeated_after_a_hang && lost.cause == Cause::Stuck && !lost.was_idle;
    const bool fails = hung || (settings_.episodic && op != Op::kStep);
    owed_[env] = {op, std::string(batch_.requests.read(env, buffer_)), fails ? lost.text : ""};
  }
  const bool revived = waiter_.attempt(worker, [&] {
    waiter_.replace(worker, lost.cause == Cause::Raised || lost.cause == Cause::ResetRaised,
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
  exchange_.set(env, env + 1, SlotState::kIdle);
  owed_[env] = {Op::kStep};  // if the attempt fails, the step's result is lost with the worker
  const bool retired = waiter_.attempt(worker, [&] {
    run(Op::kTimedCall, env, encode_call(Call::HandOver));
    waiter_.replace(worker, true, "it is past max_worker_memory");
    replay(env);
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
  if (!batch_.read_changes(env).empty()) run(Op::kTimedCall, env, encode_call(Call::Replay));
  if (!settings_.kept_calls) return;
  for (const std::string& request : settings_.kept_calls(env)) run(Op::kTimedCall, env, request);
}

std::string Recovery::run(Op op, uint32_t env, std::string_view request) {
  waiter_.run(op, env, request);
  std::string record(batch_.results.read(env, buffer_));
  if ((batch_.status[env] & kFailed) == 0) return record;
  waiter_.give_up(exchange_.worker_of(env), death(Cause::Raised, EnvError(record).text));
}

}  // namespace envring::client

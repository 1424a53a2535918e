#include "client/src/recovery.h"

#include <algorithm>
#include <cstring>
#include <random>

#include "client/src/session.h"
#include "shared/result.h"

namespace envring::client {
namespace {

// A crash loop is this many failures in a row, each before the worker had proved itself.
constexpr uint32_t kMaxStrikes = 10;
constexpr uint32_t kResetRetries = 2;
constexpr uint64_t kStepsThatProveAWorker = 20;

// Far from the small seeds that people pick, and within what every library accepts.
std::string reset_with_a_new_seed() {
  std::random_device entropy("/dev/urandom");
  return Value::tuple({Value::integer((entropy() >> 2) | (1U << 30)), Value()}).encode();
}

// The parts that belong to the observation in the rows.
std::string leaves_of(std::string_view record) {
  std::string leaves;
  for_each_part(record, [&](Part part, std::string_view, std::string_view whole) {
    if (part == Part::kFinalRows) leaves.clear();
    if (part == Part::kLeaf) leaves += whole;
  });
  return leaves;
}

}  // namespace

Recovery::Recovery(Session& session)
    : session_(session),
      batch_(session.batch()),
      envs_(batch_.num_envs),
      health_(batch_.workers.size()) {}

std::string Recovery::copy_rows(uint32_t env) const {
  std::string rows;
  for (const Column& leaf : batch_.observations) rows.append(leaf.row(env), leaf.stride);
  return rows;
}

void Recovery::restore_rows(uint32_t env, std::string_view rows) {
  for (const Column& leaf : batch_.observations) {
    std::memcpy(leaf.row(env), rows.data(), leaf.stride);
    rows.remove_prefix(leaf.stride);
  }
}

void Recovery::remember(uint32_t env, const std::string& key, std::string request) {
  remember(env, key, [kept = std::move(request)] { return kept; });
}

void Recovery::remember(uint32_t env, const std::string& key,
                        std::function<std::string()> request) {
  auto& replays = envs_.at(env).replays;
  std::erase_if(replays, [&](const auto& replay) { return replay.first == key; });
  replays.emplace_back(key, std::move(request));
}

void Recovery::send(Op op, uint32_t begin, uint32_t end) {
  for (uint32_t env = begin; op == Op::kStep && env < end; ++env) {
    if (envs_[env].lost.empty()) continue;
    if (env > begin) session_.push(op, begin, env);
    truncate(env);
    begin = env + 1;
  }
  if (end > begin) session_.push(op, begin, end);
}

void Recovery::on_taken(uint32_t begin, uint32_t end) {
  for (uint32_t index = begin; session_.settings_.restart && index < end; ++index) {
    const Op op = session_.exchange_.last_op(index);
    if (op == Op::kReset) health_[session_.exchange_.worker_of(index)].failed_resets = 0;
    if (op == Op::kCall || (batch_.status[index] & kFailed) != 0) continue;
    Env& env = envs_[index];
    Frame& last = env.last ? *env.last : env.last.emplace();
    last.rows.clear();
    for (const Column& leaf : batch_.observations) last.rows.append(leaf.row(index), leaf.stride);
    if (!session_.is_native()) last.parts = leaves_of(session_.record(index));
    env.ended = (batch_.status[index] & kEnded) != 0;
    if (op == Op::kStep && env.lost.empty()) {
      Health& health = health_[session_.exchange_.worker_of(index)];
      ++health.steps;
      health.finished_an_episode |= (batch_.terminated[index] | batch_.truncated[index]) != 0;
    }
    env.lost.clear();
  }
}

void Recovery::inspect() {
  const Exchange& exchange = session_.exchange_;
  for (uint32_t env = 0; exchange.ready() > 0 && env < batch_.num_envs; ++env) {
    if (exchange.turn(env) != Turn::kReady || exchange.last_op(env) == Op::kCall) continue;
    if ((batch_.status[env] & kFailed) != 0) {
      const EnvError error(session_.record(env));
      const bool misuse =
          error.bad_input || (exchange.last_op(env) == Op::kStep && !envs_[env].last);
      if (!session_.settings_.restart || misuse) continue;
      const size_t worker = exchange.worker_of(env);
      // A reset that new workers fail too is the caller's mistake, such as a bad seed.
      if (Health& health = health_[worker];
          exchange.last_op(env) == Op::kReset && ++health.failed_resets > kResetRetries) {
        health.strikes = 0;
        continue;
      }
      session_.deaths_[worker] =
          session_.is_native() ? describe_envs(env, env + 1) + ": " + error.text : error.text;
      session_.any_death_ = true;
      revive(worker, true);
    } else if ((batch_.status[env] & kSpent) != 0) {
      retire(env);
    } else {
      continue;
    }
    session_.check_usable();
    env = -1;  // more became ready meanwhile
  }
}

void Recovery::revive(size_t worker, bool gently) {
  const WorkerView& view = batch_.workers[worker];
  for (uint32_t env = view.begin; env < view.end; ++env) {
    if (session_.exchange_.turn(env) == Turn::kIdle || envs_[env].owed) continue;
    std::string buffer;
    envs_[env].owed.emplace(session_.exchange_.last_op(env), batch_.requests.read(env, buffer));
  }

  std::string reason = session_.deaths_[worker];
  while (true) {
    // SIGKILL comes from outside, so it says little about the env unless nothing at all gets done.
    Health& health = health_[worker];
    const bool killed = reason.find("killed by SIGKILL") != std::string::npos;
    const bool was_idle = reason.find("SIGKILL after step") != std::string::npos;
    const uint64_t proof = killed ? 1 : kStepsThatProveAWorker * (view.end - view.begin);
    const bool proved = health.steps >= proof || health.finished_an_episode;
    health = {.strikes = proved ? 0 : health.strikes + !was_idle,
              .failed_resets = health.failed_resets};
    session_.deaths_[worker] = reason;
    session_.any_death_ = true;
    if (health.strikes >= kMaxStrikes) {
      session_.crash_loop_ = true;
      session_.ended_ =
          failure(control::Fault::WorkerDied,
                  "the worker of " + describe_envs(view.begin, view.end) +
                      " is in a crash loop: it failed " + std::to_string(kMaxStrikes) +
                      " times in a row. The last time:\n" + reason);
      throw_failure(*session_.ended_);
    }
    try {
      rebuild(worker, gently, reason);
      break;
    } catch (const WorkerDied& error) {
      reason = error.what();
    } catch (const Refused& error) {
      reason = error.what();
    } catch (...) {
      // Interrupted: the next call starts again.
      session_.deaths_[worker] = reason;
      session_.any_death_ = true;
      throw;
    }
  }

  for (uint32_t env = view.begin; env < view.end; ++env) {
    if (const auto owed = std::exchange(envs_[env].owed, std::nullopt)) {
      batch_.requests.assign(env, owed->second);
      send(owed->first, env, env + 1);
    }
  }
  session_.exchange_.ring();
  session_.settings_.warn("restarted a worker: " + reason);
}

void Recovery::rebuild(size_t worker, bool gently, const std::string& reason) {
  session_.replace(worker, gently, reason);
  const WorkerView& view = batch_.workers[worker];
  for (uint32_t index = view.begin; index < view.end; ++index) {
    replay(index);
    if (envs_[index].last) lose_episode(index, reason);
  }
}

void Recovery::inherit(uint32_t index, std::string_view rows, bool ended,
                       const std::string& reason) {
  Env& env = envs_.at(index);
  if (rows.size() == env.last.value().rows.size()) env.last->rows = rows;
  env.ended = ended;
  lose_episode(index, reason);
}

void Recovery::lose_episode(uint32_t index, const std::string& reason) {
  Env& env = envs_[index];
  env.fresh.parts = run(Op::kReset, index, reset_with_a_new_seed());
  env.fresh.rows = copy_rows(index);
  restore_rows(index, env.last.value().rows);
  // An episode that was over has lost nothing, and its autoreset is still due.
  batch_.status[index] = env.ended ? kEnded : 0;
  env.lost = env.ended ? "" : reason;
}

void Recovery::truncate(uint32_t index) {
  const Env& env = envs_[index];
  std::string record = env.last.value().parts;
  Writer writer(record);
  writer.part(Part::kInfoItem);
  writer.text(kFailureKey);
  writer.text(env.lost);
  batch_.results.assign(index, record);
  batch_.rewards[index] = 0;
  if (!session_.is_native()) batch_.reward_types[index] = ENVRING_FLOAT64;
  batch_.terminated[index] = 0;
  batch_.truncated[index] = 1;
  batch_.status[index] = kEnded;
  if (session_.settings_.autoreset == Autoreset::kSameStep) {
    batch_.append_final_rows(index);
    batch_.results.append(index, env.fresh.parts);
    restore_rows(index, env.fresh.rows);
    batch_.status[index] = 0;
  }
  session_.exchange_.set(index, index + 1, Turn::kReady);
  session_.exchange_.set_last_op(index, Op::kStep);
}

void Recovery::retire(uint32_t env) {
  const size_t worker = session_.exchange_.worker_of(env);
  const std::string rows = copy_rows(env);
  std::string record(session_.record(env));
  session_.exchange_.set(env, env + 1, Turn::kIdle);
  const auto give_up = [&](const std::string& reason) {
    session_.deaths_[worker] = reason;
    session_.any_death_ = true;
    envs_[env].owed.emplace(Op::kStep, "");
  };
  try {
    // The new env takes over the random stream, so the episodes are those of a run with no limit.
    const std::string heritage =
        run(Op::kCall, env, Value::tuple({Value::text("bequeath")}).encode());
    session_.replace(worker, true, "it is past max_worker_memory");
    replay(env);
    run(Op::kCall, env,
        Value::tuple({Value::text("inherit"), Value::decode(find_part(heritage, Part::kReply))})
            .encode());
    if (session_.settings_.autoreset == Autoreset::kSameStep) {
      record += run(Op::kReset, env, {});
    } else {
      restore_rows(env, rows);
      batch_.status[env] = kEnded;
    }
  } catch (const WorkerDied& error) {
    return give_up(error.what());
  } catch (const Refused& error) {
    return give_up(error.what());
  } catch (...) {
    give_up("the replacement of the worker of " + describe_envs(env, env + 1) +
            " was interrupted.");
    throw;
  }
  batch_.results.assign(env, record);
  session_.exchange_.set(env, env + 1, Turn::kReady);
  session_.exchange_.set_last_op(env, Op::kStep);
}

void Recovery::replay(uint32_t env) {
  for (const auto& [key, request] : envs_[env].replays) run(Op::kCall, env, request());
}

std::string Recovery::run(Op op, uint32_t env, std::string_view request) {
  const std::string& death = session_.deaths_[session_.exchange_.worker_of(env)];
  batch_.requests.assign(env, request);
  session_.push(op, env, env + 1);
  session_.exchange_.ring();
  while (session_.exchange_.turn(env) == Turn::kBusy) {
    session_.wait_once(1, kNever);
    if (!session_.connection_ || session_.ended_) session_.check_usable();
    session_.read_notices();
    if (!death.empty()) throw WorkerDied(death);
  }
  session_.exchange_.set(env, env + 1, Turn::kIdle);
  if ((batch_.status[env] & kFailed) != 0) throw WorkerDied(EnvError(session_.record(env)).text);
  return std::string(session_.record(env));
}

}  // namespace envring::client

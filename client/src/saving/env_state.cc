#include "client/src/saving/env_state.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "client/src/saving/restore.h"
#include "client/src/saving/snapshot.h"
#include "proto/snapshot.h"
#include "shared/data_plane/result.h"
#include "shared/values/calls.h"

namespace envring::client {
namespace {

using control::Call;

constexpr size_t kMostRoom = size_t{1} << 30;

struct Answers {
  // Throws the first env's error, if there was one.
  Answers&& checked(const std::string& context = "") && {
    if (error) throw_failure(failure(error->fault, context + error->text));
    return std::move(*this);
  }

  std::vector<Value> replies;
  std::set<std::string> warnings;
  std::optional<control::FailureT> error;
};

// Makes a call on `envs`. It leaves their records as they were, since a C++ trainer may yet read
// the last step's infos. With `take`, each env's reply goes there and is not kept.
Answers call(Session& session, std::span<const uint32_t> envs, Call which,
             const std::vector<Value>& arguments = {},
             const std::function<void(uint32_t, Value)>& take = {}) {
  session.drain_calls();
  session.check_idle(envs);
  std::vector<std::string> kept;
  const Value none;
  for (size_t i = 0; i < envs.size(); ++i) {
    kept.emplace_back(session.record(envs[i]));
    session.batch().requests.assign(envs[i],
                                    encode_call(which, arguments.empty() ? none : arguments[i]));
  }
  session.run(Op::kCall, envs);

  Answers answers{.error = session.first_failure(envs)};
  for (size_t i = 0; i < envs.size(); ++i) {
    std::optional<Value> reply;
    for_each_part(session.record(envs[i]),
                  [&](Part part, std::string_view value, std::string_view) {
                    if (part == Part::kReply) reply = Value::decode(value);
                    if (part == Part::kWarning)
                      answers.warnings.insert(Value::decode(value).data());
                  });
    session.forget_records();  // before `take` makes one more copy of a large reply
    if (reply)
      take ? take(envs[i], std::move(*reply)) : answers.replies.push_back(std::move(*reply));
    session.batch().results.assign(envs[i], kept[i]);
    session.batch().requests.clear(envs[i]);
  }
  return answers;
}

// The pool's env id, without a plug-in's folder, so that a snapshot opens on another machine.
std::string id_of(const Session& session) {
  const std::string id = Value::decode(session.pool().value).get("id").data();
  return std::filesystem::path(id).filename();
}

void check_odd_leaves(const Batch& batch, const Value& saved) {
  std::set<size_t> given;
  for (const Value& leaf : saved.get("leaves").items()) {
    for (size_t index = 0; leaf.items().size() == 2 && index < batch.observations.size(); ++index) {
      if (leaf.at(0) == Value::integer(static_cast<int64_t>(index))) given.insert(index);
    }
  }
  bool fits = given.size() == saved.get("leaves").items().size();
  for (size_t index = 0; index < batch.observations.size(); ++index) {
    fits = fits && (batch.observations[index].type != ENVRING_NO_TYPE || given.contains(index));
  }
  if (!fits) throw std::invalid_argument("the snapshot's observations do not fit this pool's");
}

void save_each(Session& session, bool only_to_undo, const std::function<void(Value)>& take) {
  const std::span<const uint32_t> all = session.all_envs();
  session.check_usable();
  if (!only_to_undo && !session.were_all_reset())
    throw Error("the envs have no state yet: call reset() before snapshot()");
  const std::vector each(all.size(), Value::boolean(only_to_undo));
  call(session, all, Call::Save, each, [&](uint32_t env, Value saved) {
    if (!only_to_undo) session.lost_episodes().save(env, saved);
    take(std::move(saved));
  }).checked();
}

}  // namespace

Value save_envs(Session& session, bool only_to_undo) {
  Value envs = Value::list();
  save_each(session, only_to_undo, [&](Value saved) { envs.append(std::move(saved)); });
  Value content = Value::dict();
  content.set("id", Value::text(id_of(session))).set("envs", std::move(envs));
  return content;
}

std::string take_snapshot(Session& session) {
  const size_t count = session.all_envs().size();
  std::string snapshot(sizeof(SnapshotHeader), '\0');
  Writer writer(snapshot);
  writer.open(Kind::kDict, 2);
  for (const std::string& text : {std::string("id"), id_of(session), std::string("envs")})
    writer.text(text);
  writer.open(Kind::kList, count);
  bool is_first = true;
  save_each(session, false, [&](const Value& saved) {
    // The first env tells the size. Room that is never written takes no memory.
    if (std::exchange(is_first, false))
      snapshot.reserve(std::min(count * saved.size_bound(), kMostRoom) + snapshot.size());
    saved.write(writer);
  });
  write_snapshot_header(snapshot);
  return snapshot;
}

void load_envs(Session& session, const Value& content) {
  const std::span<const uint32_t> all = session.all_envs();
  const std::vector<Value>& envs = content.get("envs").items();
  for (const Value& env : envs) check_odd_leaves(session.batch(), env);
  std::set<std::string> warnings;
  const auto load = [&](const Value& some) {
    Answers loaded = call(session, all, Call::Load, some.get("envs").items());
    warnings = std::move(loaded).checked("the snapshot does not fit this pool: ").warnings;
  };
  const std::vector<std::string> doubts =
      restore_into({[&] { return save_envs(session, true); }, load,
                    session.settings().autoreset == Autoreset::kSameStep},
                   content);
  for (const uint32_t env : all) session.batch().results.assign(env, odd_leaves_in(envs[env]));
  session.count_as_reset();
  for (const uint32_t env : all) session.lost_episodes().load(env, envs[env]);
  warnings.insert(doubts.begin(), doubts.end());
  for (const std::string& warning : warnings) session.settings().warn(warning);
}

std::vector<Value> get_parameters(Session& session, std::span<const uint32_t> envs) {
  return call(session, envs, Call::Parameters).checked().replies;
}

void check_parameters(Session& session, std::span<const uint32_t> envs,
                      const std::vector<Value>& values) {
  call(session, envs, Call::CheckParameters, values).checked();
}

void set_parameters(Session& session, std::span<const uint32_t> envs,
                    const std::vector<Value>& values) {
  check_parameters(session, envs, values);
  call(session, envs, Call::ScheduleParameters, values).checked();
}

}  // namespace envring::client

#include "client/src/native_state.h"

#include <filesystem>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "client/src/snapshot.h"
#include "shared/calls.h"
#include "shared/recipe.h"
#include "shared/result.h"

namespace envring::client {
namespace {

using control::Call;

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

// Leaves the records as they were, since a C++ trainer may yet read the last step's infos.
Answers call(Session& session, std::span<const uint32_t> envs, Call which,
             const std::vector<Value>& arguments = {}) {
  session.drain_calls();
  session.check_idle(envs);
  std::vector<std::string> kept;
  for (size_t i = 0; i < envs.size(); ++i) {
    kept.emplace_back(session.record(envs[i]));
    session.batch().requests.assign(envs[i],
                                    encode_call(which, arguments.empty() ? Value() : arguments[i]));
  }
  session.run(Op::kCall, envs);

  Answers answers{.error = session.first_failure(envs)};
  for (size_t i = 0; i < envs.size(); ++i) {
    for_each_part(session.record(envs[i]),
                  [&](Part part, std::string_view value, std::string_view) {
                    if (part == Part::kReply) answers.replies.push_back(Value::decode(value));
                    if (part == Part::kWarning)
                      answers.warnings.insert(Value::decode(value).data());
                  });
    session.batch().results.assign(envs[i], kept[i]);
  }
  return answers;
}

// Without a plug-in's folder, so that a snapshot opens on another machine.
std::string id_of(const Session& session) {
  const std::string id = Value::decode(session.pool().value).get("id").data();
  return std::filesystem::path(id).filename();
}

// A default is the plug-in's own business, so a kwarg that only one side states cannot be compared.
// Those are added to `doubts`, unless that side is a twin, which states even the defaults.
void compare_kwargs(size_t env, const Value& saved, const Value& ours,
                    std::set<std::string>& doubts) {
  for (const auto& [side, other] : {std::pair(&saved, &ours), std::pair(&ours, &saved)}) {
    for (size_t i = 0; i < side->items().size(); i += 2) {
      const std::string& name = side->at(i).data();
      if (other->find(name) == nullptr) {
        if (side->find("envring.complete") == nullptr) doubts.insert(name);
      } else if (canonical(saved.get(name)) != canonical(ours.get(name))) {
        throw std::invalid_argument("the snapshot is of another env: its env " +
                                    std::to_string(env) + " has " + name + "=" +
                                    canonical(saved.get(name)) + ", and this pool's has " +
                                    canonical(ours.get(name)));
      }
    }
  }
}

void remember_parameters(Session& session, uint32_t env, const Value& values) {
  for (size_t i = 0; session.may_replace_workers() && i < values.items().size(); i += 2) {
    const std::string& name = values.at(i).data();
    const Value one = Value::dict().set(name, values.at(i + 1));
    session.remember(env, name, [one] { return encode_call(Call::ScheduleParameters, one); });
  }
}

}  // namespace

std::string take_snapshot(Session& session) {
  Answers saved = call(session, session.all_envs(), Call::Save).checked();
  if (session.any_needs_reset())
    throw Error("the envs have no state yet: call reset() before snapshot()");
  for (const uint32_t env : session.all_envs())
    session.lost_episodes().save(env, saved.replies.at(env));
  return seal_snapshot(
      Value::dict().set("id", Value::text(id_of(session))).set("envs", Value::list(saved.replies)));
}

void restore_snapshot(Session& session, std::string_view bytes) {
  const std::span<const uint32_t> all = session.all_envs();
  const std::vector<Value> before = call(session, all, Call::Save).checked().replies;
  const Value content = open_snapshot(bytes);
  const std::vector<Value>& envs = content.get("envs").items();
  if (content.get("id").data() != id_of(session) || envs.size() != all.size()) {
    throw std::invalid_argument("the snapshot is of " + std::to_string(envs.size()) + " envs of " +
                                content.get("id").data() + ", and this pool has " +
                                std::to_string(all.size()) + " envs of " + id_of(session));
  }
  std::set<std::string> doubts;
  for (const uint32_t env : all) {
    compare_kwargs(env, envs[env].get("kwargs"), before.at(env).get("kwargs"), doubts);
    LostEpisodes::check(envs[env]);
    const std::string& flags = envs[env].get("flags").data();
    if (session.settings().autoreset == Autoreset::kSameStep && !flags.empty() &&
        flags.back() != 0) {
      throw std::invalid_argument(
          "in the snapshot env " + std::to_string(env) +
          " has ended and awaits its reset, which cannot be under same-step autoreset. "
          "Restore it in the autoreset mode that it was taken in.");
    }
  }

  Answers loaded = call(session, all, Call::Load, envs);
  if (loaded.error) call(session, all, Call::Load, before).checked();
  const std::set warnings =
      std::move(loaded).checked("the snapshot does not fit this pool: ").warnings;
  session.count_as_reset();
  for (const uint32_t env : all) {
    session.batch().results.clear(env);
    session.lost_episodes().load(env, envs[env]);
    remember_parameters(session, env, envs[env].get("parameters"));
    remember_parameters(session, env, envs[env].get("pending"));
  }
  for (const std::string& warning : warnings) session.settings().warn(warning);
  for (const std::string& name : doubts) {
    session.settings().warn("only one of the snapshot and this pool was given '" + name +
                            "'. Unless that was its default, the steps differ from that run's.");
  }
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
  for (size_t i = 0; i < envs.size(); ++i) remember_parameters(session, envs[i], values[i]);
}

}  // namespace envring::client

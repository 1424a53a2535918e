#include "client/src/saving/restore.h"

#include <algorithm>
#include <set>
#include <stdexcept>
#include <utility>

#include "client/src/recovery/lost_episodes.h"
#include "shared/values/recipe.h"

namespace envring::client {
namespace {

// Only the plug-in knows its defaults, so a kwarg that only one side states cannot be compared.
// Such kwargs are added to `doubts`, unless that side is a Python env, which states even the
// defaults.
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

std::set<std::string> compare_all_kwargs(const Value& content, const Value& ours) {
  std::set<std::string> doubts;
  for (size_t env = 0; const Value& saved : content.get("envs").items()) {
    compare_kwargs(env, saved.get("kwargs"), ours.get("envs").at(env).get("kwargs"), doubts);
    ++env;
  }
  return doubts;
}

std::string envs_in(const Value& content) {
  return std::to_string(content.get("envs").items().size()) + " envs of " +
         content.get("id").data();
}

bool has_edits(const Value& content) {
  return std::ranges::any_of(content.get("envs").items(),
                             [](const Value& env) { return !env.get("edits").is_none(); });
}

}  // namespace

std::vector<std::string> restore_into(const RestoreTarget& target, const Value& content) {
  const Value before = target.save();
  if (envs_in(content) != envs_in(before)) {
    throw std::invalid_argument("the snapshot is of " + envs_in(content) + ", and this pool has " +
                                envs_in(before));
  }
  for (size_t env = 0; const Value& saved : content.get("envs").items()) {
    LostEpisodes::check(saved);
    const std::string& flags = saved.get("flags").data();
    if (target.resets_in_the_same_step && !flags.empty() && flags.back() != 0) {
      throw std::invalid_argument(
          "in the snapshot env " + std::to_string(env) +
          " has ended and awaits its reset, which cannot be under same-step autoreset. "
          "Restore it in the autoreset mode that it was taken in.");
    }
    ++env;
  }

  // Loading undoes our envs' edits and applies the snapshot's, which changes the kwargs. With
  // edits, the kwargs are therefore compared after loading.
  const bool edited = has_edits(content) || has_edits(before);
  std::set<std::string> doubts;
  if (!edited) doubts = compare_all_kwargs(content, before);
  try {
    target.load(content);
    if (edited) doubts = compare_all_kwargs(content, target.save());
  } catch (...) {
    target.load(before);
    throw;
  }
  std::vector<std::string> warnings;
  warnings.reserve(doubts.size());
  for (const std::string& name : doubts) {
    warnings.push_back("only one of the snapshot and this pool was given '" + name +
                       "'. Unless that was its default, the steps differ from that run's.");
  }
  return warnings;
}

}  // namespace envring::client

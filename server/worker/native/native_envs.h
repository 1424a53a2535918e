// A plug-in's envs, under what TimeLimit, Monitor and Env.reset(seed=) add in Python.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "envring/env.hpp"
#include "server/worker/envs.h"
#include "server/worker/episode.h"
#include "server/worker/native/plugin_host.h"
#include "shared/plugin.h"
#include "shared/values/fields.h"

namespace envring::worker {

// The recipe is a dict:
//   id      see load_plugin()
//   kwargs  a dict for all envs, or a list with a dict for each
//
// Four kwargs are ours and not the plug-in's: "max_episode_steps", "render_mode", and two flags
// that a Python worker sets. With "envring.ignore_unknown" a kwarg that the plug-in does not ask
// for is no error, and with "envring.zoo_time_limit" the time limit behaves as rl-zoo's.
class NativeEnvs final : public Envs {
 public:
  Message build(const control::BuildT& request) override;
  void bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) override;
  void step(const Entry& range) override;
  void reset(uint32_t env, std::string_view request) override;
  // Save replies with an env's dict of proto/snapshot.h, which Load takes. Parameters replies with
  // a dict, and CheckParameters and ScheduleParameters take one. Render replies with the pixels.
  void call(uint32_t env, std::string_view request) override;

  // The members below are for built-in envs that step in place of Python ones. The two dicts are
  // Loan in envs/stack/lending.py, and Returned in envs/families/family.py.
  void borrow(uint32_t env, const Value& loan);
  Value give_back(uint32_t env);
  Episode& episode(uint32_t env) override { return episodes_[env]; }
  uint64_t steps_since_borrowed(uint32_t env) const {
    return off_step_[env].earlier_steps + episodes_[env].steps;
  }
  // If it is set, the envs stand under Monitors, and it is called as each episode ends.
  std::function<void(uint32_t env)> on_episode_end;

 private:
  using Instance = std::unique_ptr<void, void (*)(void*)>;

  // The per-env data that a step need not touch.
  struct OffStep {
    Value pending;  // None, or the parameters for the next reset
    // The fields below count from the env's making, or from when it was last borrowed.
    Value seed;                         // the last one, or -1 if a stream was loaded
    uint64_t earlier_steps = 0;         // less those that the present episode had taken by then
    bool was_reset = false;             // or loaded
    std::optional<uint32_t> loaded_at;  // the episode's length, if it was loaded
  };

  static uint32_t time_limit(const env::Fields& kwargs, uint32_t fallback);
  control::BuiltT create(const Value& recipe, uint32_t num_envs);
  Instance instantiate(const std::vector<const envring_fields*>& kwargs);
  void check_memory(const envring_fields& kwargs, uint32_t num_envs);
  void reach_limit(uint32_t env);
  void log_step(uint32_t env, bool reports);
  // What the plug-in has just put(), as a dict.
  Value take_fields(uint32_t env);
  Value answer(uint32_t env, std::string_view request);
  void resume_episode(uint32_t env, Episode episode, uint32_t limit, const Value& saved);
  Value parameters(uint32_t env);
  void use_parameters(uint32_t env, int purpose, const Value& values);
  void schedule(uint32_t env, const Value& values);
  Value save(uint32_t env);
  void load(uint32_t env, const Value& saved);
  Value render(uint32_t env);

  Plugin plugin_{};
  envring_spec spec_{};
  envring_rows rows_{};
  PluginHost host_;
  std::vector<Episode> episodes_;
  std::vector<RewardLog> reward_logs_;  // kept only under a Monitor
  std::vector<uint32_t> limits_;        // zero for none
  std::vector<OffStep> off_step_;
  std::vector<Value>
      settings_;  // the kwargs that snapshots note: one for all envs, or one for each
  bool zoo_time_limit_ = false;
  Instance instance_{nullptr, nullptr};  // last, so that it ends before the host that it calls
};

}  // namespace envring::worker

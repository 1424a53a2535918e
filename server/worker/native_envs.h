// A plug-in's envs, under what TimeLimit, Monitor and Env.reset(seed=) add in Python.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "envring/env.hpp"
#include "server/worker/envs.h"
#include "server/worker/episode.h"
#include "server/worker/host.h"
#include "shared/fields.h"
#include "shared/plugin.h"

namespace envring::worker {

// The recipe is a dict:
//   id        see load_plugin()
//   kwargs    a dict for all envs, or a list of dicts
//   variants  optional, uint32 for each env: its place in that list. Without it, its own index.
//   streams   optional, for each env None or its Random::State
//
// Four kwargs are ours and not the plug-in's: "max_episode_steps", "render_mode", and two flags
// that the twin sets. With "envring.ignore_unknown" a kwarg that the plug-in does not ask for is no
// error, and with "envring.zoo_time_limit" the time limit behaves as rl-zoo's.
class NativeEnvs final : public Envs {
 public:
  Message build(const control::BuildT& request) override;
  void bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) override;
  void step(const Entry& range) override;
  void reset(uint32_t env, std::string_view request) override;
  // Save replies with an env's dict of proto/snapshot.h, which Load takes. Inspect adds
  // "was_reset" and "total_steps" to it, and Pose replies with only its "state" and, in
  // that, "edits". Revise takes the edits, which only the twin reads, and new kwargs for a built-in
  // env. Parameters replies with a dict, and CheckParameters and ScheduleParameters take one.
  // Render replies with the pixels.
  void call(uint32_t env, std::string_view request) override;

 private:
  using Instance = std::unique_ptr<void, void (*)(void*)>;

  // The per-env data that a step need not touch.
  struct Annex {
    Value pending;  // None, or the parameters for the next reset
    uint64_t earlier_steps = 0;
    bool was_reset = false;
    Value edits;
    Value settings;  // replaces its variant's settings, after a Revise
  };

  static uint32_t time_limit(const env::Fields& kwargs, uint32_t fallback);
  control::BuiltT create(const Value& recipe, uint32_t num_envs);
  Instance instantiate(const std::vector<const envring_fields*>& kwargs);
  void check_memory(const envring_fields& kwargs, uint32_t num_envs);
  void reach_limit(uint32_t env);
  void report_episode(uint32_t env);
  // What the plug-in has just put(), as a dict.
  Value take_fields(uint32_t env);
  Value answer(uint32_t env, const Value& request);
  Value pose(uint32_t env);
  Value parameters(uint32_t env);
  void use_parameters(uint32_t env, int purpose, const Value& values);
  void schedule(uint32_t env, const Value& values);
  Value save(uint32_t env);
  void load(uint32_t env, const Value& saved);
  Value inspect(uint32_t env);
  void revise(uint32_t env, const Value& edits, const Value& kwargs);
  Value render(uint32_t env);

  Plugin plugin_{};
  envring_spec spec_{};
  envring_rows rows_{};
  Host host_;
  std::vector<Episode> episodes_;
  std::vector<RewardLog> reward_logs_;  // kept only under a Monitor
  std::vector<uint32_t> limits_;        // zero for none
  std::vector<Annex> annexes_;
  std::vector<Value> settings_;  // for each variant, the kwargs that snapshots note
  std::vector<uint32_t> variant_of_;
  bool zoo_time_limit_ = false;
  Instance instance_{nullptr, nullptr};  // last, so that it ends before the host that it calls
};

}  // namespace envring::worker

#include "server/worker/native/native_envs.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "envring/env.hpp"
#include "shared/plugin.h"
#include "shared/system/machine.h"

namespace envring::worker {
namespace {

using control::Fault;

template <class T>
std::span<const T> elements(const Value& value) {
  if (!value.is_numeric() || without_plain(value.type()) != env::type_of<T>()) {
    throw std::invalid_argument("an array is missing or has the wrong type");
  }
  return {reinterpret_cast<const T*>(value.data().data()), value.element_count()};
}

// A seed is an integer, or an array of 32-bit words if it needs more than 63 bits.
Random stream_from_seed(const Value& seed) {
  if (seed.kind() == Kind::kArray) return Random(elements<uint32_t>(seed));
  const auto number = static_cast<uint64_t>(elements<int64_t>(seed).front());
  const std::array words = {static_cast<uint32_t>(number), static_cast<uint32_t>(number >> 32)};
  return Random(std::span<const uint32_t>(words));
}

}  // namespace

uint32_t NativeEnvs::time_limit(const env::Fields& kwargs, uint32_t fallback) {
  const double steps = kwargs.number("max_episode_steps", fallback == 0 ? -1.0 : fallback);
  if (steps == -1) return 0;
  if (!(steps >= 1) || steps != std::floor(steps)) {
    throw std::invalid_argument("'max_episode_steps' must be a positive integer, or -1 for none");
  }
  return static_cast<uint32_t>(std::min<double>(steps, UINT32_MAX));
}

Message NativeEnvs::build(const control::BuildT& request) {
  try {
    return Message(create(Value::decode(request.recipe), request.end));
  } catch (const NoSuchEnv& error) {
    return Message(failure(Fault::NoSuchEnv, error.what()));
  } catch (const std::invalid_argument& error) {
    return Message(failure(Fault::BadInput, error.what()));
  } catch (const TooLarge& error) {
    return Message(failure(Fault::NoMemory, error.what()));
  } catch (const std::exception& error) {
    return Message(failure(Fault::Other, error.what()));
  }
}

NativeEnvs::Instance NativeEnvs::instantiate(const std::vector<const envring_fields*>& kwargs) {
  while (host_.streams.size() < kwargs.size()) host_.streams.push_back(Random::unseeded());
  spec_ = {};
  Instance instance(plugin_.create(&host_, kwargs.size(), kwargs.data(), &spec_), plugin_.destroy);
  if (instance && !host_.refusal) return instance;
  if (!host_.refusal) throw std::runtime_error("the plug-in's create() failed and gave no reason");
  const std::string text =
      "env " + std::to_string(host_.refusal->env) + " cannot be built: " + host_.refusal->message;
  if (host_.refusal->bad_input) throw std::invalid_argument(text);
  throw std::runtime_error(text);
}

// Builds a few envs to learn what one costs, before building very many.
void NativeEnvs::check_memory(const envring_fields& kwargs, uint32_t num_envs) {
  constexpr uint32_t kSample = 64;
  if (num_envs <= 16 * kSample) return;
  const Instance first = instantiate({&kwargs});
  const auto before = static_cast<double>(resident_bytes(getpid()));
  const Instance sample = instantiate(std::vector(kSample, &kwargs));
  const double each =
      std::max(0.0, static_cast<double>(resident_bytes(getpid())) - before) / kSample;
  require_memory((each + Batch::bytes_per_env(*spaces_of(spec_))) * num_envs, num_envs);
}

control::BuiltT NativeEnvs::create(const Value& recipe, uint32_t num_envs) {
  const std::string& id = recipe.get("id").data();
  plugin_ = load_plugin(id);

  std::vector<envring_fields> variants;
  const Value& given = recipe.get("kwargs");
  if (given.kind() != Kind::kList) variants.emplace_back(given);
  for (size_t i = 0; given.kind() == Kind::kList && i < given.items().size(); ++i) {
    variants.emplace_back(given.at(i));
  }
  check_memory(variants.at(0), num_envs);
  std::vector<const envring_fields*> kwargs(num_envs, variants.data());
  for (uint32_t env = 0; variants.size() > 1 && env < num_envs; ++env)
    kwargs[env] = &variants.at(env);
  instance_ = instantiate(kwargs);

  for (const envring_fields& variant : variants) {
    Value& settings = settings_.emplace_back(variant.plain_and_asked());
    const env::Fields fields(&host_, &variant);
    if (fields.flag("envring.ignore_unknown", false))
      settings.set("envring.complete", Value::boolean(true));
    if (fields.text("render_mode", "rgb_array") != "rgb_array") {
      throw std::invalid_argument("a native env's only 'render_mode' is \"rgb_array\"");
    }
  }

  episodes_.resize(num_envs);
  reward_logs_.resize(num_envs);
  off_step_.resize(num_envs);
  for (uint32_t env = 0; env < num_envs; ++env) {
    const env::Fields fields(&host_, kwargs[env]);
    limits_.push_back(time_limit(fields, spec_.max_episode_steps));
  }
  zoo_time_limit_ = env::Fields(&host_, variants.data()).flag("envring.zoo_time_limit", false);
  const bool lenient = env::Fields(&host_, variants.data()).flag("envring.ignore_unknown", false);

  for (const envring_fields& variant : variants) {
    const std::vector<std::string> unknown = variant.names(false);
    if (unknown.empty() || lenient) continue;
    throw std::invalid_argument(id + " got an unexpected keyword argument '" + unknown[0] + "'");
  }

  control::BuiltT built;
  built.threads = true;
  built.spaces = spaces_of(spec_);
  built.cores = usable_cores();
  built.label = id;
  built.value = Value::dict()
                    .set("id", Value::text(id))
                    .set("max_episode_steps", Value::integer(limits_[0]))
                    .set("frame_width", Value::integer(plugin_.render ? spec_.frame_width : 0))
                    .set("frame_height", Value::integer(plugin_.render ? spec_.frame_height : 0))
                    .set("frames_per_second", Value::real(spec_.frames_per_second))
                    .encode_for_message();
  return built;
}

void NativeEnvs::bind(const std::shared_ptr<Batch>& shared, const control::ShapeT& /*shape*/) {
  Batch& batch = *shared;
  const std::unique_ptr<control::SpacesT> ours = spaces_of(spec_);
  if (batch.num_envs != episodes_.size() || batch.observations.size() != 1 ||
      batch.observations[0].shape != ours->observation[0]->shape ||
      batch.observations[0].type != ours->observation[0]->type ||
      batch.actions.shape != ours->action->shape) {
    throw ProtocolError("the plug-in's spaces are no longer those of the pool");
  }
  host_.batch = shared;
  rows_ = {batch.actions.data,
           batch.actions.stride,
           batch.action_types,
           batch.observations[0].data,
           batch.observations[0].stride,
           batch.rewards,
           batch.reward_types,
           batch.terminated,
           batch.truncated};
  std::fill_n(batch.reward_types, batch.num_envs, ENVRING_FLOAT64);
}

void NativeEnvs::step(const Entry& range) {
  plugin_.step(instance_.get(), range.begin, range.end(), &rows_);

  const envring_rows rows = rows_;
  Episode* const episodes = episodes_.data();
  const uint32_t* const limits = limits_.data();
  const uint8_t* const status = host_.batch->status;
  const bool logs = range.report_episodes || on_episode_end;
  for (uint32_t env = range.begin; env < range.end(); ++env) {
    if ((status[env] & kFailed) != 0) continue;  // a failed env's rows are those of its last step
    episodes[env].add(rows.rewards[env]);
    if (episodes[env].steps >= limits[env] && limits[env] != 0) reach_limit(env);
    if (logs) log_step(env, range.report_episodes);
  }
}

void NativeEnvs::reach_limit(uint32_t env) {
  // rl-zoo's TimeLimit does not truncate an episode that ends by itself on its last step.
  const bool cut = !zoo_time_limit_ || (rows_.terminated[env] | rows_.truncated[env]) == 0;
  if (zoo_time_limit_) {
    host_.add_field(env, "TimeLimit.truncated", {ENVRING_BOOL | ENVRING_PLAIN, 0, 1, &cut});
  }
  if (cut) rows_.truncated[env] = 1;
}

inline void NativeEnvs::log_step(uint32_t env, bool reports) {
  if (on_episode_end || episodes_[env].steps <= RewardLog::kMostForSnapshots)
    reward_logs_[env].add(rows_.rewards[env]);
  if ((rows_.terminated[env] | rows_.truncated[env]) == 0) return;
  if (on_episode_end) on_episode_end(env);
  if (!reports) return;
  std::string& bytes = PluginHost::scratch();
  episodes_[env].report(Writer(bytes));
  host_.batch->results.append(env, bytes);
}

void NativeEnvs::reset(uint32_t env, std::string_view request) {
  envring_fields options;
  OffStep& rest = off_step_[env];
  if (!request.empty()) {
    const Value arguments = Value::decode(request);
    if (!arguments.at(0).is_none())
      host_.streams[env] = stream_from_seed(rest.seed = arguments.at(0));
    options = envring_fields(arguments.at(1));
  }
  rest.loaded_at.reset();
  rest.earlier_steps += std::exchange(episodes_[env], {}).steps;
  reward_logs_[env].clear();
  rest.was_reset = true;
  if (!rest.pending.is_none()) {
    use_parameters(env, ENVRING_APPLY_PARAMETERS, std::exchange(rest.pending, {}));
  }
  plugin_.reset(instance_.get(), env, &options, &rows_);
}

}  // namespace envring::worker

// What NativeEnvs does besides stepping: states, parameters and frames.
#include <array>
#include <stdexcept>
#include <string>

#include "server/worker/native/native_envs.h"
#include "server/worker/saved_rows.h"
#include "shared/data_plane/result.h"
#include "shared/values/calls.h"

namespace envring::worker {
namespace {

template <class Function>
void require(Function* function, const std::string& name, const std::string& purpose) {
  if (function != nullptr) return;
  throw std::invalid_argument("its plug-in has no " + name + ", which " + purpose + " need");
}

}  // namespace

void NativeEnvs::call(uint32_t env, std::string_view request) {
  try {
    const Value reply = answer(env, request);
    std::string bytes;
    Writer writer(bytes);
    writer.part(Part::kReply);
    reply.write(writer);
    host_.batch->results.append(env, bytes);
  } catch (const std::invalid_argument& error) {
    host_.fail_env(env, true, error.what());
  }
}

Value NativeEnvs::answer(uint32_t env, std::string_view request) {
  using control::Call;
  Reader reader(request);
  switch (const Call call = read_call(reader)) {
    case Call::Render:
      return render(env);
    case Call::Save:
      return save(env);
    case Call::Parameters:
      return parameters(env);
    case Call::Load:
      load(env, Value::read(reader));
      return {};
    case Call::CheckParameters:
      use_parameters(env, ENVRING_CHECK_PARAMETERS, Value::read(reader));
      return {};
    case Call::ScheduleParameters:
      schedule(env, Value::read(reader));
      return {};
    default:
      throw std::invalid_argument(std::string("a native env does not take the call ") +
                                  control::EnumNameCall(call));
  }
}

Value NativeEnvs::take_fields(uint32_t env) {
  std::string buffer;
  Value fields = Value::dict();
  if ((host_.batch->status[env] & kFailed) != 0) return fields;
  for_each_part(host_.batch->results.read(env, buffer),
                [&](Part part, std::string_view values, std::string_view) {
                  for (Reader reader(values); part == Part::kInfoItem && !reader.done();) {
                    fields.append(Value::read(reader));
                  }
                });
  host_.batch->results.clear(env);
  return fields;
}

Value NativeEnvs::parameters(uint32_t env) {
  use_parameters(env, ENVRING_LIST_PARAMETERS, Value::dict());
  return take_fields(env);
}

void NativeEnvs::use_parameters(uint32_t env, int purpose, const Value& values) {
  const envring_fields fields(values);
  if (plugin_.parameters != nullptr) plugin_.parameters(instance_.get(), env, purpose, &fields);
  const std::vector<std::string> unknown = fields.names(false);
  if (unknown.empty() || (host_.batch->status[env] & kFailed) != 0) return;
  throw std::invalid_argument("it has no parameter called '" + unknown[0] + "'");
}

void NativeEnvs::schedule(uint32_t env, const Value& values) {
  if (off_step_[env].pending.is_none()) off_step_[env].pending = Value::dict();
  for (size_t i = 0; i + 1 < values.items().size(); i += 2) {
    off_step_[env].pending.set(values.at(i).data(), values.at(i + 1));
  }
}

Value NativeEnvs::save(uint32_t env) {
  const OffStep& rest = off_step_[env];
  Value saved = Value::dict();
  require(plugin_.save, "save()", "snapshots");
  plugin_.save(instance_.get(), env);
  saved.set("state", take_fields(env));
  saved.set("parameters", parameters(env));
  saved.set("pending", rest.pending.is_none() ? Value::dict() : rest.pending);
  saved.set("kwargs", settings_[settings_.size() > 1 ? env : 0]);
  saved.set("stream", array_of(host_.streams[env].state()));
  saved.set("edits", {});
  SavedRows::save(*host_.batch, env, episodes_[env], limits_[env], saved);
  if (const std::vector<double> rewards = reward_logs_[env].all(); !rewards.empty()) {
    saved.set("rewards", Value::array(ENVRING_FLOAT64, rewards.size(), rewards.data()));
  }
  return saved;
}

void NativeEnvs::borrow(uint32_t env, const Value& loan) {
  const envring_fields kwargs(loan.get("kwargs"));
  plugin_.rebuild(instance_.get(), env, &kwargs);
  if (const Value& state = loan.get("state"); !state.is_none()) {
    const envring_fields fields(state);
    plugin_.load(instance_.get(), env, &fields);
  }
  const auto steps = array_in<uint32_t, 2>(loan, "steps");
  const auto sums = array_in<double, 3>(loan, "return");
  off_step_[env] = {};
  episodes_[env] = {};
  resume_episode(env, {sums[0], sums[1], steps[0]}, steps[1], loan);
  rows_.reward_types[env] = ENVRING_FLOAT64;
}

Value NativeEnvs::give_back(uint32_t env) {
  const OffStep& rest = off_step_[env];
  const auto address = reinterpret_cast<intptr_t>(plugin_.simulator(instance_.get(), env));
  return Value::dict()
      .set("saved", save(env))
      .set("seed", rest.seed)
      .set("was_reset", Value::boolean(rest.was_reset))
      .set("new_steps", Value::integer(static_cast<int64_t>(steps_since_borrowed(env))))
      .set("simulator", rest.loaded_at == episodes_[env].steps ? Value() : Value::integer(address));
}

void NativeEnvs::resume_episode(uint32_t env, Episode episode, uint32_t limit, const Value& saved) {
  host_.streams[env] = Random(array_in<uint64_t, 4>(saved, "stream"));
  off_step_[env].earlier_steps += uint64_t{episodes_[env].steps} - episode.steps;
  episodes_[env] = episode;
  limits_[env] = limit;
  const Value& rewards = saved.get("rewards");
  reward_logs_[env].clear();
  for (size_t i = 0; i < rewards.element_count(); ++i) reward_logs_[env].add(rewards.number(i));
}

void NativeEnvs::load(uint32_t env, const Value& saved) {
  require(plugin_.load, "load()", "snapshots");
  const Batch& batch = *host_.batch;
  if (saved.find("pickle") != nullptr || saved.find("physics") != nullptr) {
    throw std::invalid_argument("the saved env has changes that only a Python env can take");
  }
  const auto stream = array_in<uint64_t, 4>(saved, "stream");
  if (stream[3] % 2 == 0) throw std::invalid_argument("the saved 'stream' is not one of PCG64's");
  if (saved.find("wrappers") != nullptr)
    throw std::invalid_argument("the saved env has other wrappers");
  const SavedRows rows(batch, saved);
  use_parameters(env, ENVRING_CHECK_PARAMETERS, saved.get("pending"));
  use_parameters(env, ENVRING_CHECK_PARAMETERS, saved.get("parameters"));
  if ((batch.status[env] & kFailed) != 0) return;

  use_parameters(env, ENVRING_APPLY_PARAMETERS, saved.get("parameters"));
  const envring_fields state(saved.get("state"));
  plugin_.load(instance_.get(), env, &state);
  off_step_[env].pending = {};
  schedule(env, saved.get("pending"));
  resume_episode(env, rows.episode(), rows.limit(), saved);
  OffStep& rest = off_step_[env];
  rest.seed = Value::integer(-1);
  rest.was_reset = true;
  rest.loaded_at = episodes_[env].steps;
  rows.load(env);
}

Value NativeEnvs::render(uint32_t env) {
  require(plugin_.render, "render()", "frames");
  std::vector<uint8_t> rgb(size_t{3} * spec_.frame_width * spec_.frame_height);
  plugin_.render(instance_.get(), env, rgb.data());
  return Value::array(ENVRING_UINT8, rgb.size(), rgb.data());
}

}  // namespace envring::worker

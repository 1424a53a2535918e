// What NativeEnvs does besides stepping: states, parameters and frames.
#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

#include "server/worker/native_envs.h"
#include "shared/calls.h"
#include "shared/result.h"

namespace envring::worker {
namespace {

template <class T, size_t N>
Value array_of(const std::array<T, N>& values) {
  return Value::array(env::type_of<T>(), N, values.data());
}

template <class T, size_t N>
std::array<T, N> array_in(const Value& saved, const char* name) {
  const Value& value = saved.get(name);
  if (value.type() != env::type_of<T>() || value.element_count() != N) {
    throw std::invalid_argument(std::string("the saved '") + name + "' does not fit this env");
  }
  std::array<T, N> values{};
  std::memcpy(values.data(), value.data().data(), sizeof values);
  return values;
}

template <class Function>
void require(Function* function, const std::string& name, const std::string& purpose) {
  if (function != nullptr) return;
  throw std::invalid_argument("its plug-in has no " + name + ", which " + purpose + " need");
}

}  // namespace

void NativeEnvs::call(uint32_t env, std::string_view request) {
  try {
    const Value reply = answer(env, Value::decode(request));
    std::string bytes;
    Writer writer(bytes);
    writer.part(Part::kReply);
    reply.write(writer);
    host_.batch->results.append(env, bytes);
  } catch (const std::invalid_argument& error) {
    host_.fail_env(env, true, error.what());
  }
}

Value NativeEnvs::answer(uint32_t env, const Value& request) {
  using control::Call;
  switch (const Call call = call_of(request)) {
    case Call::Render:
      return render(env);
    case Call::Save:
      return save(env);
    case Call::Pose:
      return pose(env);
    case Call::Parameters:
      return parameters(env);
    case Call::Load:
      load(env, request.at(1));
      return {};
    case Call::CheckParameters:
      use_parameters(env, ENVRING_CHECK_PARAMETERS, request.at(1));
      return {};
    case Call::ScheduleParameters:
      schedule(env, request.at(1));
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
  if (pending_[env].is_none()) pending_[env] = Value::dict();
  for (size_t i = 0; i + 1 < values.items().size(); i += 2) {
    pending_[env].set(values.at(i).data(), values.at(i + 1));
  }
}

Value NativeEnvs::pose(uint32_t env) {
  require(plugin_.save, "save()", "snapshots");
  plugin_.save(instance_.get(), env);
  return take_fields(env);
}

Value NativeEnvs::save(uint32_t env) {
  const Batch& batch = *host_.batch;
  const Episode& episode = episodes_[env];
  const Column& observation = batch.observations[0];
  const uint8_t ended = (batch.status[env] & kEnded) != 0;
  Value saved = Value::dict();
  saved.set("state", pose(env));
  saved.set("parameters", parameters(env));
  saved.set("pending", pending_[env].is_none() ? Value::dict() : pending_[env]);
  saved.set("kwargs", settings_[variant_of_[env]]);
  saved.set("stream", array_of(host_.streams[env].state()));
  saved.set("steps", array_of(std::array{episode.steps, limits_[env]}));
  saved.set("return", array_of(std::array{episode.total, episode.lost, batch.rewards[env]}));
  saved.set("flags", array_of(std::array{batch.terminated[env], batch.truncated[env], ended}));
  saved.set("observation", Value::bytes({observation.row(env), observation.stride}));
  return saved;
}

void NativeEnvs::load(uint32_t env, const Value& saved) {
  require(plugin_.load, "load()", "snapshots");
  const Batch& batch = *host_.batch;
  const auto stream = array_in<uint64_t, 4>(saved, "stream");
  const auto steps = array_in<uint32_t, 2>(saved, "steps");
  const auto sums = array_in<double, 3>(saved, "return");
  const auto flags = array_in<uint8_t, 3>(saved, "flags");
  const std::string& observation = saved.get("observation").data();
  if (stream[3] % 2 == 0) throw std::invalid_argument("the saved 'stream' is not one of PCG64's");
  if (observation.size() != batch.observations[0].stride) {
    throw std::invalid_argument("the saved observation has another size than this env's");
  }
  use_parameters(env, ENVRING_CHECK_PARAMETERS, saved.get("pending"));
  use_parameters(env, ENVRING_CHECK_PARAMETERS, saved.get("parameters"));
  if ((batch.status[env] & kFailed) != 0) return;

  use_parameters(env, ENVRING_APPLY_PARAMETERS, saved.get("parameters"));
  const envring_fields state(saved.get("state"));
  plugin_.load(instance_.get(), env, &state);
  pending_[env] = {};
  schedule(env, saved.get("pending"));
  host_.streams[env] = Random(stream);
  episodes_[env] = {sums[0], sums[1], steps[0]};
  limits_[env] = steps[1];
  observation.copy(batch.observations[0].row(env), observation.size());
  batch.rewards[env] = sums[2];
  batch.terminated[env] = flags[0] != 0;
  batch.truncated[env] = flags[1] != 0;
  batch.status[env] = (batch.status[env] & kFailed) | (flags[2] != 0 ? kEnded : 0);
}

Value NativeEnvs::render(uint32_t env) {
  require(plugin_.render, "render()", "frames");
  std::vector<uint8_t> rgb(size_t{3} * spec_.frame_width * spec_.frame_height);
  plugin_.render(instance_.get(), env, rgb.data());
  return Value::array(ENVRING_UINT8, rgb.size(), rgb.data());
}

}  // namespace envring::worker

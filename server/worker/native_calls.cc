// What NativeEnvs does besides stepping: states, parameters and frames.
#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

#include "server/worker/native_envs.h"
#include "server/worker/saved_rows.h"
#include "shared/calls.h"
#include "shared/result.h"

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
      return pose(env).set("edits", annexes_[env].edits);
    case Call::Parameters:
      return parameters(env);
    case Call::Load:
      load(env, request.at(1));
      return {};
    case Call::Inspect:
      return inspect(env);
    case Call::Revise:
      revise(env, request.at(1), request.at(2));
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
  if (annexes_[env].pending.is_none()) annexes_[env].pending = Value::dict();
  for (size_t i = 0; i + 1 < values.items().size(); i += 2) {
    annexes_[env].pending.set(values.at(i).data(), values.at(i + 1));
  }
}

Value NativeEnvs::pose(uint32_t env) {
  require(plugin_.save, "save()", "snapshots");
  plugin_.save(instance_.get(), env);
  return take_fields(env);
}

Value NativeEnvs::save(uint32_t env) {
  const Annex& annex = annexes_[env];
  Value saved = Value::dict();
  saved.set("state", pose(env));
  saved.set("parameters", parameters(env));
  saved.set("pending", annex.pending.is_none() ? Value::dict() : annex.pending);
  saved.set("kwargs", annex.settings.is_none() ? settings_[variant_of_[env]] : annex.settings);
  saved.set("stream", array_of(host_.streams[env].state()));
  saved.set("edits", annex.edits);
  SavedRows::save(*host_.batch, env, episodes_[env], limits_[env], saved);
  if (const std::vector<double> rewards = reward_logs_[env].all(); !rewards.empty()) {
    saved.set("rewards", Value::array(ENVRING_FLOAT64, rewards.size(), rewards.data()));
  }
  return saved;
}

Value NativeEnvs::inspect(uint32_t env) {
  const Annex& annex = annexes_[env];
  const auto steps = static_cast<int64_t>(annex.earlier_steps + episodes_[env].steps);
  return save(env)
      .set("was_reset", Value::boolean(annex.was_reset))
      .set("total_steps", Value::integer(steps));
}

void NativeEnvs::revise(uint32_t env, const Value& edits, const Value& kwargs) {
  require(plugin_.rebuild, "rebuild()", "new kwargs");
  const envring_fields fields(kwargs);
  plugin_.rebuild(instance_.get(), env, &fields);
  if ((host_.batch->status[env] & kFailed) != 0) return;
  // A snapshot holds the parameters themselves, so they are left out of the kwargs that identify
  // the env.
  const Value listed = parameters(env);
  const Value asked = fields.plain_and_asked();
  Annex& annex = annexes_[env];
  annex.settings = Value::dict().set("envring.complete", Value::boolean(true));
  for (size_t i = 0; i < asked.items().size(); i += 2) {
    if (listed.find(asked.at(i).data()) == nullptr)
      annex.settings.set(asked.at(i).data(), asked.at(i + 1));
  }
  annex.edits = edits;
  limits_[env] = time_limit(env::Fields(&host_, &fields), 0);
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
  annexes_[env].pending = {};
  schedule(env, saved.get("pending"));
  host_.streams[env] = Random(stream);
  Annex& annex = annexes_[env];
  // No snapshot has the count of all steps, so the count changes only if the request gives one.
  const Value& total = saved.get("total_steps");
  const bool is_given = total.kind() == Kind::kScalar && total.type() == Value::integer(0).type();
  annex.earlier_steps += episodes_[env].steps;
  if (is_given) std::memcpy(&annex.earlier_steps, total.data().data(), sizeof(int64_t));
  annex.earlier_steps -= rows.episode().steps;
  annex.was_reset = true;
  const Value& rewards = saved.get("rewards");
  reward_logs_[env].clear();
  for (size_t i = 0; i < rewards.element_count(); ++i) reward_logs_[env].add(rewards.number(i));
  episodes_[env] = rows.episode();
  limits_[env] = rows.limit();
  rows.load(env);
}

Value NativeEnvs::render(uint32_t env) {
  require(plugin_.render, "render()", "frames");
  std::vector<uint8_t> rgb(size_t{3} * spec_.frame_width * spec_.frame_height);
  plugin_.render(instance_.get(), env, rgb.data());
  return Value::array(ENVRING_UINT8, rgb.size(), rgb.data());
}

}  // namespace envring::worker

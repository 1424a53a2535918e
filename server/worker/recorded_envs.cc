#include "server/worker/recorded_envs.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "shared/values/calls.h"

namespace envring::worker {
namespace {

using control::Call;

constexpr const char* kFunction = "function";  // the key of the env's last Call::Rebuild

bool is_a(Call call, std::string_view request) {
  Reader reader(request);
  try {
    return read_call(reader) == call;
  } catch (const std::invalid_argument&) {
    return false;  // the envs refuse it
  }
}

bool is_the_function(const std::string& key) { return key == kFunction; }

// Whether an env that is closed for another's episode gets this entry's change again. The key of
// an attribute's setting starts with "Set".
bool outlasts_its_env(const std::string& key) {
  return is_the_function(key) || key.starts_with("parameter ") || key.starts_with("Set");
}

Value part_of(const Value& record, bool (*keeps)(const std::string& key)) {
  Value kept = Value::dict();
  for (size_t i = 0; i + 1 < record.items().size(); i += 2) {
    if (keeps(record.at(i).data())) kept.set(record.at(i).data(), record.at(i + 1));
  }
  return kept;
}

// The last argument tells a repeat from the trainer's own call.
std::string as_a_repeat(Value call) {
  call.append(Value::boolean(true));
  return call.encode();
}

}  // namespace

void RecordedEnvs::bind(const std::shared_ptr<Batch>& batch, const control::ShapeT& shape) {
  batch_ = batch;
  is_due_.assign(batch->num_envs, 1);
  envs_.bind(batch, shape);
}

void RecordedEnvs::reset(uint32_t env, std::string_view request) {
  if (brings_an_env(request)) add(env, part_of(record_of(env), outlasts_its_env), {});
  if (replay_if_due(env)) envs_.reset(env, request);
}

void RecordedEnvs::call(uint32_t env, std::string_view request) {
  const bool replays = is_a(Call::Replay, request);
  if (replays) is_due_[env] = 1;
  if (!replay_if_due(env)) return;
  std::string parts;
  Writer writer(parts);
  if (replays) {
    writer.part(Part::kReply);
    writer.none();
    return batch_->results.assign(env, parts);
  }
  envs_.call(env, request);
  try {
    record(env, request);
  } catch (const std::system_error& error) {
    writer.error(false,
                 describe_envs(env, env + 1) +
                     ": the call was made, but cannot be kept for a new worker: " + error.what());
    batch_->results.assign(env, parts);
    batch_->status[env] |= kFailed;
  }
}

void RecordedEnvs::record(uint32_t env, std::string_view request) {
  // A method that raised may have changed its env all the same.
  std::vector<Change> changes = envs_.take_changes();
  if (!has_failed(env) && is_a(Call::Load, request)) {
    Value load = Value::decode(request);
    if (load.at(1).find("unsaved") != nullptr) return;
    return add(env, part_of(record_of(env), is_the_function),
               {{"state", as_a_repeat(std::move(load))}});
  }
  if (!has_failed(env) && is_a(Call::Rebuild, request)) {
    return add(env, Value::dict(), {{kFunction, as_a_repeat(Value::decode(request))}});
  }
  if (!has_failed(env) && is_a(Call::ScheduleParameters, request)) {
    const Value values = Value::decode(request).at(1);
    for (size_t i = 0; i + 1 < values.items().size(); i += 2) {
      const std::string& name = values.at(i).data();
      changes.push_back(
          {"parameter " + name,
           encode_call(Call::ScheduleParameters, Value::dict().set(name, values.at(i + 1)))});
    }
  }
  if (!changes.empty()) add(env, record_of(env), changes);
}

Value RecordedEnvs::record_of(uint32_t env) const {
  const std::string encoded = batch_->read_changes(env);
  return encoded.empty() ? Value::dict() : Value::decode(encoded);
}

void RecordedEnvs::add(uint32_t env, const Value& record,
                       const std::vector<Change>& changes) const {
  Value next = Value::dict();
  for (size_t i = 0; i + 1 < record.items().size(); i += 2) {
    const std::string& key = record.at(i).data();
    if (std::ranges::find(changes, key, &Change::key) == changes.end())
      next.set(key, record.at(i + 1));
  }
  for (const Change& change : changes) {
    if (!change.request.empty()) next.set(change.key, Value::bytes(change.request));
  }
  batch_->write_changes(env, next.items().empty() ? "" : next.encode());
}

bool RecordedEnvs::replay_if_due(uint32_t env) {
  if (is_due_[env] == 0) return true;
  is_due_[env] = 0;
  const Value record = record_of(env);
  if (record.find(kHandOver) != nullptr) add(env, record, {{kHandOver, ""}});
  for (size_t i = 1; i < record.items().size(); i += 2) {
    envs_.call(env, record.at(i).data());
    if (has_failed(env)) return false;
    batch_->results.clear(env);
  }
  return true;
}

}  // namespace envring::worker

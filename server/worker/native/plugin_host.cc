#include "server/worker/native/plugin_host.h"

#include "shared/values/codec.h"
#include "shared/values/fields.h"

namespace envring::worker {
namespace {

// The ABI hands the host back as const only so that plug-ins leave it alone.
PluginHost& ours(const envring_host* host) {
  return *static_cast<PluginHost*>(const_cast<envring_host*>(host));
}

}  // namespace

PluginHost::PluginHost() : envring_host{} {
  get = [](const envring_fields* fields, const char* name) { return fields->get(name); };
  put = [](const envring_host* host, uint32_t env, const char* name, const envring_field* field) {
    ours(host).add_field(env, name, *field);
  };
  uniform = [](const envring_host* host, uint32_t env) {
    return ours(host).streams[env].uniform();
  };
  normal = [](const envring_host* host, uint32_t env) { return ours(host).streams[env].normal(); };
  fail = [](const envring_host* host, uint32_t env, int bad_input, const char* message) {
    ours(host).fail_env(env, bad_input != 0, message);
  };
  warn = [](const envring_host* host, uint32_t env, const char* message) {
    if (ours(host).batch == nullptr) return;
    std::string& bytes = scratch();
    Writer writer(bytes);
    writer.part(Part::kWarning);
    writer.text(message);
    ours(host).batch->results.append(env, bytes);
  };
}

std::string& PluginHost::scratch() {
  thread_local std::string buffer(4096, '\0');
  buffer.clear();
  return buffer;
}

void PluginHost::add_field(uint32_t env, std::string_view name, const envring_field& field) const {
  if (batch == nullptr) return;
  const auto write = [&](auto& out) {
    BasicWriter writer(out);
    writer.part(Part::kInfoItem);
    writer.text(name);
    if (field.type == ENVRING_TEXT) {
      writer.text({static_cast<const char*>(field.data), field.count});
    } else if (size_of_type(field.type) == 0) {
      writer.none();
    } else if (field.is_array != 0) {
      writer.array(without_plain(field.type), {&field.count, 1}, field.data);
    } else {
      writer.scalar(field.type, field.data);
    }
  };
  constexpr uint64_t kMostHeadBytes = 40;
  const uint64_t most = kMostHeadBytes + name.size() +
                        (sizeof(double) * std::clamp<uint64_t>(field.count, 1, UINT32_MAX));
  if (batch->results.append_in_place(env, most, write)) return;
  std::string& bytes = scratch();
  write(bytes);
  batch->results.append(env, bytes);
}

void PluginHost::fail_env(uint32_t env, bool bad_input, std::string_view message) {
  if (batch == nullptr) {
    refusal = {env, bad_input, std::string(message)};
    return;
  }
  std::string& bytes = scratch();
  Writer(bytes).error(bad_input, describe_envs(env, env + 1) + ": " + std::string(message));
  batch->results.append(env, bytes);
  batch->status[env] |= kFailed;
}

}  // namespace envring::worker

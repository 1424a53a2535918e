#include "client/src/control/launch.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>
#include <variant>

#include "shared/system/address.h"
#include "shared/values/recipe.h"

namespace envring::client {
namespace {

std::filesystem::path own_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&own_folder), &self);
  return std::filesystem::path(self.dli_fname).parent_path();
}

bool is_in_a_wheel() {
  return std::filesystem::exists(own_folder() / "cmake" / "envring-config.cmake");
}

// The server is installed at a fixed place relative to this library.
std::string server_program() {
  if (const char* chosen = std::getenv("ENVRING_SERVER")) return chosen;
  return own_folder() / (is_in_a_wheel() ? "envring-server" : "envring/envring-server");
}

struct ToValue {
  Value operator()(bool value) const { return Value::boolean(value); }
  Value operator()(int64_t value) const { return Value::integer(value); }
  Value operator()(double value) const { return Value::real(value); }
  Value operator()(const std::string& value) const { return Value::text(value); }
  Value operator()(const std::vector<double>& values) const {
    Value list = Value::list();
    for (const double value : values) list.append(Value::real(value));
    return list;
  }
};

Value dict_of(const Kwargs& kwargs) {
  Value dict = Value::dict();
  for (const auto& [name, value] : kwargs) dict.set(name, std::visit(ToValue(), value));
  return dict;
}

Grant create(const control::CreateT& request) {
  return Grant::create(request.name.empty() ? Connection::to_private_server(server_program())
                                            : Connection::to_server(daemon_address()),
                       request, Fd());
}

}  // namespace

Grant attach(const std::string& name, const std::string& settings) {
  return Grant::attach(Connection::to_server(daemon_address()), name, settings);
}

Grant launch(const std::string& id, uint32_t num_envs, const Options& options) {
  Value kwargs = dict_of(options.kwargs);
  if (!options.per_env_kwargs.empty()) {
    std::vector<Value> own(options.per_env_kwargs.size());
    std::ranges::transform(options.per_env_kwargs, own.begin(), dict_of);
    kwargs = kwargs_for_each(kwargs, own, num_envs);
  }
  control::CreateT request;
  request.name = options.name;
  request.num_envs = num_envs;
  request.workers = options.workers;
  request.backend = static_cast<control::Backend>(options.backend);
  request.max_worker_memory = options.max_worker_memory;
  request.restarts = options.on_failure == OnFailure::kRestart;
  set_recipe(request, id, kwargs);

  try {
    if (!options.name.empty()) return attach(options.name, request.settings);
  } catch (const Refused& error) {
    if (error.fault != control::Fault::NoSuchPool) throw;
  }
  try {
    // A wheel carries no simulator. Its Python has them, and steps native envs in threads too.
    const bool has_python = is_in_a_wheel() && !is_plugin_path(id);
    if (options.backend != Backend::kPython && !has_python) return create(request);
  } catch (const Refused& error) {
    if (error.fault != control::Fault::NoSuchEnv || options.backend == Backend::kNative) throw;
  }
  request.use_python = true;
  try {
    return create(request);
  } catch (const WorkerDied& error) {
    throw WorkerDied(
        "'" + id +
        "' has no native env, or Backend::kPython was asked for, so it needs a python3 "
        "that has the envring package: " +
        error.what());
  }
}

}  // namespace envring::client

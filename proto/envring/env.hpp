// A C++20 layer over the plug-in ABI: write a class for one env, and get a plug-in.
//
//   class MyEnv {
//    public:
//     explicit MyEnv(envring::env::Fields kwargs);
//     envring::env::Spec spec() const;
//     void reset(envring::env::Io& io, envring::env::Fields options);
//     void step(envring::env::Io& io);
//     // The rest is optional.
//     void state(envring::env::State& state);                 // snapshots
//     void parameters(envring::env::Parameters& parameters);  // domain randomisation
//     void render(std::span<uint8_t> rgb);                    // video
//     void prepare() noexcept;                                // see below
//   };
//   ENVRING_PLUGIN(MyEnv)
//
// An exception fails the call for that env alone. std::invalid_argument becomes a ValueError.
//
// prepare() is the first part of step(), and runs for a whole range of envs before the second. That
// speeds up an env whose step takes nanoseconds, if it takes the calls to libm out of step().
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "envring/env.h"

namespace envring::env {

template <class T>
constexpr uint32_t type_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return ENVRING_BOOL;
  } else if constexpr (std::is_floating_point_v<T>) {
    static_assert(sizeof(T) <= 8);
    return sizeof(T) == 4 ? ENVRING_FLOAT32 : ENVRING_FLOAT64;
  } else {
    static_assert(std::is_integral_v<T>);
    const uint32_t first = std::is_signed_v<T> ? ENVRING_INT8 : ENVRING_UINT8;
    return first + (sizeof(T) >= 2) + (sizeof(T) >= 4) + (sizeof(T) >= 8);
  }
}

// Kwargs, options or parameters. Valid during the call that received them.
class Fields {
 public:
  Fields(const envring_host* host, const envring_fields* fields) : host_(host), fields_(fields) {}

  const envring_field* find(const char* name) const { return host_->get(fields_, name); }

  double number(const char* name, double fallback) const {
    const envring_field* field = find(name);
    if (field == nullptr) return fallback;
    if (field->count != 1) refuse(name, "a number");
    return element(name, *field, 0);
  }

  bool flag(const char* name, bool fallback) const { return number(name, fallback) != 0; }

  // `fallback` also gives the length that the field must have.
  std::vector<double> numbers(const char* name, std::vector<double> fallback) const {
    if (const envring_field* field = find(name)) {
      if (field->count != fallback.size()) {
        refuse(name, std::to_string(fallback.size()) + " numbers");
      }
      for (size_t i = 0; i < fallback.size(); ++i) fallback[i] = element(name, *field, i);
    }
    return fallback;
  }

  std::string_view text(const char* name, std::string_view fallback) const {
    const envring_field* field = find(name);
    if (field == nullptr) return fallback;
    if (field->type != ENVRING_TEXT) refuse(name, "a text");
    return {static_cast<const char*>(field->data), field->count};
  }

 private:
  [[noreturn]] static void refuse(const char* name, const std::string& wanted) {
    throw std::invalid_argument(std::string("'") + name + "' must be " + wanted);
  }

  template <class T, class... Others>
  static std::optional<double> read(const envring_field& field, size_t i) {
    if ((field.type & ~ENVRING_PLAIN) == type_of<T>()) {
      return static_cast<double>(static_cast<const T*>(field.data)[i]);
    }
    if constexpr (sizeof...(Others) > 0) return read<Others...>(field, i);
    return std::nullopt;
  }

  static double element(const char* name, const envring_field& field, size_t i) {
    const auto value = read<double, float, int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t,
                            uint16_t, uint8_t, bool>(field, i);
    if (!value) refuse(name, "numeric");
    return *value;
  }

  const envring_host* host_;
  const envring_fields* fields_;
};

struct Space {
  static Space discrete(uint32_t choices) { return {ENVRING_INT64, choices, {}, {}, {}}; }

  template <class T>
  static Space box(std::vector<double> low, std::vector<double> high) {
    if (low.size() != high.size()) throw std::invalid_argument("a Box's bounds differ in length");
    return {type_of<T>(), 0, {static_cast<uint32_t>(low.size())}, std::move(low), std::move(high)};
  }

  template <class T>
  static Space unbounded(size_t size) {
    return {type_of<T>(), 0, {static_cast<uint32_t>(size)}, {}, {}};
  }

  bool operator==(const Space&) const = default;

  uint32_t type = ENVRING_NO_TYPE;
  uint32_t choices = 0;
  std::vector<uint32_t> shape;
  std::vector<double> low;
  std::vector<double> high;
};

struct Spec {
  Space observation;
  Space action;
  uint32_t max_episode_steps = 0;
  uint32_t frame_width = 0;
  uint32_t frame_height = 0;
  double frames_per_second = 30;
};

// One env's row of the batch, its info and its random stream, during a reset or a step.
class Io {
 public:
  Io(const envring_host* host, const envring_rows* rows, uint32_t env)
      : host_(host), rows_(rows), env_(env) {}

  // The action of a Discrete space.
  int64_t choice() const { return *action_as<int64_t>(); }
  // An element of a Box's action.
  double action(size_t i) const {
    return action_is_float32() ? action_as<float>()[i] : action_as<double>()[i];
  }
  bool action_is_float32() const { return rows_->action_types[env_] == ENVRING_FLOAT32; }
  template <class T>
  const T* action_as() const {
    return reinterpret_cast<const T*>(rows_->actions + (env_ * rows_->action_stride));
  }

  // T is the element type of the observation space.
  template <class T>
  T* observation() const {
    return reinterpret_cast<T*>(rows_->observations + (env_ * rows_->observation_stride));
  }

  void finish(double reward, bool terminated, bool truncated = false) const {
    rows_->rewards[env_] = reward;
    rows_->terminated[env_] = terminated;
    rows_->truncated[env_] = truncated;
  }
  void set_reward_type(uint32_t type) const { rows_->reward_types[env_] = type; }

  template <class T>
    requires std::is_arithmetic_v<T>
  void info(const char* key, T value, bool plain = false) const {
    const envring_field field{type_of<T>() | (plain ? ENVRING_PLAIN : 0), 0, 1, &value};
    host_->put(host_, env_, key, &field);
  }
  template <class T>
  void info(const char* key, std::span<T> values) const {
    const envring_field field{type_of<std::remove_const_t<T>>(), 1, values.size(), values.data()};
    host_->put(host_, env_, key, &field);
  }

  // Equal to NumPy's Generator.uniform() and Generator.standard_normal().
  double uniform(double low, double high) const {
    return low + ((high - low) * host_->uniform(host_, env_));
  }
  double normal() const { return host_->normal(host_, env_); }

  void warn(const char* message) const { host_->warn(host_, env_, message); }

 private:
  const envring_host* host_;
  const envring_rows* rows_;
  uint32_t env_;
};

// Names each member that later steps depend on. One function then serves to save and to load.
class State {
 public:
  // Loads from `saved`, or saves if it is null.
  State(const envring_host* host, uint32_t env, const envring_fields* saved)
      : host_(host), env_(env), saved_(saved) {}

  template <class T>
    requires std::is_arithmetic_v<T>
  void operator()(const char* name, T& value) const {
    exchange(name, std::span<T>(&value, 1), false);
  }
  template <class T, size_t N>
  void operator()(const char* name, std::span<T, N> values) const {
    exchange(name, std::span<T>(values), true);
  }

  // Names the simulator and its version. Loading what another one saved gives a warning.
  void simulator(std::string_view version) const {
    if (!loading()) {
      const envring_field field{ENVRING_TEXT, 0, version.size(), version.data()};
      return host_->put(host_, env_, "simulator", &field);
    }
    const std::string saved(Fields(host_, saved_).text("simulator", version));
    if (saved == version) return;
    const std::string text = "the snapshot is from " + saved + " and this is " +
                             std::string(version) + ", so the steps may differ from that run's";
    host_->warn(host_, env_, text.c_str());
  }

  bool loading() const { return saved_ != nullptr; }
  // Whether the state being loaded has this field.
  bool has(const char* name) const { return host_->get(saved_, name) != nullptr; }

 private:
  template <class T>
  void exchange(const char* name, std::span<T> values, bool is_array) const {
    if (!loading()) {
      const envring_field field{type_of<T>(), is_array, values.size(), values.data()};
      host_->put(host_, env_, name, &field);
      return;
    }
    const envring_field* field = host_->get(saved_, name);
    if (field == nullptr || field->type != type_of<T>() || field->count != values.size()) {
      throw std::invalid_argument(std::string("the saved '") + name + "' does not fit this env");
    }
    // Not every byte is a bool.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    std::copy_n(static_cast<const Stored*>(field->data), values.size(), values.data());
  }

  const envring_host* host_;
  uint32_t env_;
  const envring_fields* saved_;
};

// Names each member that a trainer may change between episodes. One function then serves to list,
// to check and to apply them. Snapshots hold them too.
class Parameters {
 public:
  static constexpr double kAny = std::numeric_limits<double>::lowest();

  Parameters(const envring_host* host, uint32_t env, int purpose, const envring_fields* given)
      : host_(host), env_(env), purpose_(purpose), given_(host, given) {}

  // A value must be finite and at least `least`.
  void operator()(const char* name, double& value, double least = kAny) {
    exchange(name, {&value, 1}, least, false);
  }
  void operator()(const char* name, std::span<double> values, double least = kAny) {
    exchange(name, values, least, true);
  }

  // Whether one of those named so far has just taken another value.
  bool changed() const { return changed_; }

 private:
  void exchange(const char* name, std::span<double> values, double least, bool is_array) {
    if (purpose_ == ENVRING_LIST_PARAMETERS) {
      const envring_field field{ENVRING_FLOAT64, is_array, values.size(), values.data()};
      return host_->put(host_, env_, name, &field);
    }
    const std::vector<double> next = given_.numbers(name, {values.begin(), values.end()});
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i] == values[i]) continue;
      if (!std::isfinite(next[i]) || next[i] < least) {
        throw std::invalid_argument(
            std::string("'") + name + "' must be finite" +
            (least == kAny ? "" : " and at least " + std::to_string(least)));
      }
      if (purpose_ != ENVRING_APPLY_PARAMETERS) continue;
      values[i] = next[i];
      changed_ = true;
    }
  }

  const envring_host* host_;
  uint32_t env_;
  int purpose_;
  Fields given_;
  bool changed_ = false;
};

namespace internal {

template <class Env>
class Batch {
 public:
  static envring_plugin table() {
    envring_plugin table{ENVRING_ABI_VERSION,
                         sizeof(envring_plugin),
                         create,
                         destroy,
                         reset,
                         step,
                         nullptr,
                         nullptr,
                         nullptr,
                         nullptr};
    if constexpr (requires { &Env::state; }) {
      table.save = [](void* batch, uint32_t env) { state(batch, env, nullptr); };
      table.load = state;
    }
    if constexpr (requires { &Env::parameters; }) table.parameters = parameters;
    if constexpr (requires { &Env::render; }) table.render = render;
    return table;
  }

 private:
  // No exception may cross the C ABI.
  template <class Body>
  static bool guarded(const envring_host* host, uint32_t env, const Body& body) {
    try {
      body();
      return true;
    } catch (const std::invalid_argument& error) {
      host->fail(host, env, 1, error.what());
    } catch (const std::exception& error) {
      host->fail(host, env, 0, error.what());
    } catch (...) {
      host->fail(host, env, 0, "the env threw something that is not a std::exception");
    }
    return false;
  }

  template <class Body>
  static void with_env(void* pointer, uint32_t env, const Body& body) {
    Batch& batch = *static_cast<Batch*>(pointer);
    guarded(batch.host_, env, [&] { body(batch, batch.envs_[env]); });
  }

  static envring_space flatten(const Space& space) {
    envring_space flat{space.type,
                       space.choices,
                       static_cast<uint32_t>(space.shape.size()),
                       {},
                       space.low.empty() ? nullptr : space.low.data(),
                       space.high.empty() ? nullptr : space.high.data()};
    std::copy_n(space.shape.begin(), std::min<size_t>(flat.ndim, ENVRING_MAX_DIMS), flat.shape);
    return flat;
  }

  void add(const envring_fields* kwargs, bool new_kwargs) {
    const Env& env = envs_.emplace_back(Fields(host_, kwargs));
    if (!new_kwargs) return;
    const Spec spec = env.spec();
    if (envs_.size() == 1) spec_ = spec;
    if (spec.observation.shape != spec_.observation.shape || spec.action != spec_.action) {
      throw std::invalid_argument("its kwargs give it other spaces than env 0 has");
    }
  }

  static void* create(const envring_host* host, uint32_t num_envs,
                      const envring_fields* const* kwargs, envring_spec* spec) {
    auto batch = std::make_unique<Batch>();
    batch->host_ = host;
    if (!guarded(host, 0, [&] { batch->envs_.reserve(num_envs); })) return nullptr;
    for (uint32_t env = 0; env < num_envs; ++env) {
      const bool new_kwargs = env == 0 || kwargs[env] != kwargs[env - 1];
      if (!guarded(host, env, [&] { batch->add(kwargs[env], new_kwargs); })) return nullptr;
    }
    const Spec& ours = batch->spec_;
    *spec = {flatten(ours.observation), flatten(ours.action), ours.max_episode_steps,
             ours.frame_width,          ours.frame_height,    ours.frames_per_second};
    return batch.release();
  }

  static void destroy(void* batch) {
    const std::unique_ptr<Batch> owned(static_cast<Batch*>(batch));
  }

  static void reset(void* pointer, uint32_t index, const envring_fields* options,
                    const envring_rows* rows) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      Io io(batch.host_, rows, index);
      env.reset(io, Fields(batch.host_, options));
    });
  }

  static void step(void* pointer, uint32_t begin, uint32_t end, const envring_rows* rows) {
    // A copy that no store to a row can alias, so that its pointers stay in registers.
    const envring_rows local = *rows;
    const envring_host* const host = static_cast<Batch*>(pointer)->host_;
    Env* const envs = static_cast<Batch*>(pointer)->envs_.data();
    if constexpr (requires { &Env::prepare; }) {
      for (uint32_t index = begin; index < end; ++index) envs[index].prepare();
    }
    for (uint32_t index = begin; index < end; ++index) {
      guarded(host, index, [&] {
        Io io(host, &local, index);
        envs[index].step(io);
      });
    }
  }

  static void state(void* pointer, uint32_t index, const envring_fields* saved) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      State state(batch.host_, index, saved);
      env.state(state);
    });
  }

  static void parameters(void* pointer, uint32_t index, int purpose, const envring_fields* values) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      Parameters parameters(batch.host_, index, purpose, values);
      env.parameters(parameters);
    });
  }

  static void render(void* pointer, uint32_t index, uint8_t* rgb) {
    with_env(pointer, index, [&](Batch& batch, Env& env) {
      env.render({rgb, size_t{3} * batch.spec_.frame_width * batch.spec_.frame_height});
    });
  }

  const envring_host* host_ = nullptr;
  std::vector<Env> envs_;
  Spec spec_;
};

}  // namespace internal

template <class Env>
const envring_plugin* plugin() {
  static const envring_plugin table = internal::Batch<Env>::table();
  return &table;
}

}  // namespace envring::env

#define ENVRING_PLUGIN(Env)                                                   \
  extern "C" const envring_plugin* envring_get_plugin(const char* /*name*/) { \
    return ::envring::env::plugin<Env>();                                     \
  }

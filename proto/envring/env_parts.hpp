// The types that an env class receives in its methods. Include <envring/env.hpp>, which says how to
// write an env class.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "envring/types.hpp"

namespace envring::env {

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

// The argument of an env's state(), which calls it with each member that later steps depend on.
// That one method then serves both to save and to load.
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

  // Names the simulator and its version. Loading a state that another version saved gives a
  // warning.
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
    // Copied as bytes, since a saved byte need not be a valid bool.
    using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
    std::copy_n(static_cast<const Stored*>(field->data), values.size(), values.data());
  }

  const envring_host* host_;
  uint32_t env_;
  const envring_fields* saved_;
};

// The argument of an env's parameters(), which calls it with each member that a trainer may change
// between episodes. That one method then lists, checks and applies them. Snapshots hold them too.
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

  // Whether this call has given a new value to any of the parameters named so far.
  bool changed() const { return changed_; }

 private:
  static std::string text(double value) {
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
  }

  void exchange(const char* name, std::span<double> values, double least, bool is_array) {
    if (purpose_ == ENVRING_LIST_PARAMETERS) {
      const envring_field field{ENVRING_FLOAT64, is_array, values.size(), values.data()};
      return host_->put(host_, env_, name, &field);
    }
    const std::vector<double> next = given_.numbers(name, {values.begin(), values.end()});
    for (size_t i = 0; i < next.size(); ++i) {
      if (next[i] == values[i]) continue;
      if (!std::isfinite(next[i]) || next[i] < least) {
        const std::string which = is_array ? "element " + std::to_string(i) : "it";
        throw std::invalid_argument(std::string("'") + name + "' must be finite" +
                                    (least == kAny ? "" : " and at least " + text(least)) +
                                    ", and " + which + " is " + text(next[i]));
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

}  // namespace envring::env

// One env of a plug-in inside a Python process: envring._stack.SingleEnv.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "envs/stack/layer.h"
#include "shared/plugin.h"
#include "shared/values/fields.h"

namespace envring::stack {

// A call that the env fails raises ValueError for bad input, and else envring.Error. `owner` is the
// Python env whose `np_random` it draws from.
class SingleEnv : private envring_host {
 public:
  SingleEnv(const std::string& id, const Value& kwargs);
  SingleEnv(const SingleEnv&) = delete;
  SingleEnv& operator=(const SingleEnv&) = delete;
  ~SingleEnv() = default;

  // Makes the env again, after a change to the data of one of its kwargs.
  void rebuild();
  const envring_fields& kwargs() const { return kwargs_; }
  // The env's spaces, its time limit, its frames, and which kwargs it has read.
  nb::dict describe() const;

  // Sets the next action. Returns false unless it is a valid choice, or an array of the space's
  // shape in float32 or float64.
  bool set_action(nb::handle action);
  // `plain` makes the reward a Python float, unless the env states a type.
  Outcome step(nb::handle owner, bool plain);
  nb::tuple reset(nb::handle owner, const envring_fields& options);
  nb::object render();

  nb::dict save();
  // Saves the state over existing fields of the same names, types and sizes.
  void save_into(const envring_fields& state);
  void load(const envring_fields& state);
  nb::dict parameters(int purpose, const envring_fields& values);

 private:
  template <class Body>
  static void inside(const envring_host* host, const Body& body);
  template <class Call>
  nb::dict run(nb::handle owner, const Call& call);
  void add(const char* name, const envring_field& field);
  double draw(const char* method);
  nb::object observation() const;

  Plugin plugin_;
  envring_fields kwargs_;
  envring_spec spec_{};
  std::vector<uint64_t> observation_shape_, action_shape_;
  std::vector<double> observation_, action_;  // room for any type
  double reward_ = 0;
  uint8_t action_type_ = 0, reward_type_ = 0, terminated_ = 0, truncated_ = 0;
  envring_rows rows_{};

  // The owner and the output of the call that is running.
  nb::handle owner_, output_;
  const envring_fields* saving_into_ = nullptr;
  std::exception_ptr error_;
  std::vector<std::pair<std::string, nb::object>> keys_;  // the keys of the last output, in order
  std::unique_ptr<void, void (*)(void*)> instance_{nullptr, nullptr};
};

// Plain values, as a plug-in's host takes them.
Value value_of(nb::handle object);

}  // namespace envring::stack

// A pool of envs that run in worker processes.
//
//   envring::Pool pool("HalfCheetah-v5", 16);
//   pool.reset(0);
//   pool.step(actions);  // 16 rows of floats
//   std::span<const double> observations = pool.observations<double>();
//
// One thread at a time may use a pool. Spans point into shared memory and have a row for every env.
// An env's row is valid until that env is next sent anything.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "envring/errors.h"
#include "envring/types.hpp"

namespace envring {

using Kwargs =
    std::map<std::string, std::variant<bool, int64_t, double, std::string, std::vector<double>>>;

// The values that a trainer may change between a native env's episodes, such as masses, by name. A
// single number is a vector of one element.
using Parameters = std::map<std::string, std::vector<double>>;

enum class Backend : uint8_t { kAuto, kNative, kPython };
enum class AutoresetMode : uint8_t { kNextStep, kSameStep, kDisabled };
enum class OnFailure : uint8_t { kRaise, kRestart };

struct Options {
  // Settings of the pool.
  Kwargs kwargs = {};                       // for every env; may hold "max_episode_steps"
  std::vector<Kwargs> per_env_kwargs = {};  // empty, or each env's overrides of `kwargs`
  Backend backend = Backend::kAuto;
  uint32_t workers = 0;            // zero for automatic
  uint64_t max_worker_memory = 0;  // bytes; zero for no limit
  std::string name = {};           // create or reuse this pool on the running daemon

  // Settings of this trainer.
  AutoresetMode autoreset = AutoresetMode::kNextStep;
  double step_timeout = 0;  // seconds; zero for none
  OnFailure on_failure = OnFailure::kRaise;
};

// One leaf of a Gymnasium space: a space that is no Dict or Tuple, such as a Box inside one.
struct Space {
  enum class Kind : uint8_t { kOther, kBox, kDiscrete, kMultiDiscrete, kMultiBinary };

  std::string name;          // its path in a Dict or a Tuple
  Kind kind = Kind::kOther;  // a kOther leaf has no rows in shared memory
  uint32_t type = ENVRING_NO_TYPE;
  std::vector<size_t> shape;
  size_t size = 0;          // elements in a row
  std::vector<double> low;  // inclusive, one for each element
  std::vector<double> high;
};

class Pool {
 public:
  // `id` is a Gymnasium id or the path of a plug-in.
  Pool(const std::string& id, uint32_t num_envs, const Options& options = {});
  // Attaches to a named pool of `envring serve`. Of `options`, only the settings of this trainer
  // apply.
  static Pool attach(const std::string& name, const Options& options = {});

  Pool(Pool&& other) noexcept;
  Pool& operator=(Pool&& other) noexcept;
  ~Pool();

  uint32_t num_envs() const;
  Backend backend() const;
  const std::vector<Space>& observation_spaces() const;
  const Space& action_space() const;

  // Env i gets `seed + i`. With no seed, each env's random stream goes on.
  void reset(std::optional<uint64_t> seed = std::nullopt);
  void reset_env(uint32_t env, std::optional<uint64_t> seed = std::nullopt);

  // Steps every env, and waits for all. `actions` is contiguous floats, doubles or int64_t.
  template <class Actions>
  void step(const Actions& actions) {
    step(flatten(std::span(actions)));
  }

  // First-ready stepping: starts a step of `envs` and returns at once. `actions` has a row for each
  // of them.
  template <class Actions>
  void send(const Actions& actions, std::span<const uint32_t> envs) {
    send(flatten(std::span(actions)), envs);
  }
  // Waits until at least `min_envs` envs have stepped, and returns all ready envs' ids, in order.
  std::span<const uint32_t> recv(uint32_t min_envs = 1);

  // Every env's observation of one leaf. T must be the leaf's element type.
  template <class T>
  std::span<const T> observations(size_t leaf = 0) const {
    return typed<T>(rows(leaf, env::type_of<T>()));
  }
  std::span<const double> rewards() const;
  std::span<const uint8_t> terminated() const;
  std::span<const uint8_t> truncated() const;

  // The last observation of the episode that ended in the env's last step, under kSameStep. Empty
  // if none ended. Valid until the next call on the pool.
  template <class T>
  std::span<const T> final_observation(uint32_t env, size_t leaf = 0) {
    return typed<T>(final_row(env, leaf, env::type_of<T>()));
  }
  // A number in the info of the env's last step or reset.
  std::optional<double> info(uint32_t env, std::string_view key, size_t element = 0);

  // Snapshots and parameters need envs that have no step pending.
  //
  // The whole state of all envs. restore() continues from a snapshot, and fills the observations,
  // rewards and flags. If restore() refuses the snapshot, the pool is unchanged.
  std::string snapshot();
  void restore(std::string_view snapshot);
  // A snapshot of a user's Python objects needs `allow_pickle`, and opening it can run any code.
  void restore(std::string_view snapshot, bool allow_pickle);
  // The parameters of a native env's current episode.
  Parameters get_parameters(uint32_t env);
  // Changes some or all of the env's parameters, from its next reset on.
  void set_parameters(uint32_t env, const Parameters& values);

  // Ends the pool, or leaves it to the daemon if it has a name. The destructor does this too.
  void close();

 private:
  struct Elements {
    uint32_t type;
    const void* data;
    size_t count;
  };
  struct Impl;

  explicit Pool(std::unique_ptr<Impl> impl);
  Impl& open() const;

  template <class T, size_t N>
  static Elements flatten(std::span<T, N> values) {
    return {env::type_of<std::remove_const_t<T>>(), values.data(), values.size()};
  }
  template <class T>
  static std::span<const T> typed(Elements elements) {
    return {static_cast<const T*>(elements.data), elements.count};
  }
  void step(Elements actions);
  void send(Elements actions, std::span<const uint32_t> envs);
  Elements rows(size_t leaf, uint32_t type) const;
  Elements final_row(uint32_t env, size_t leaf, uint32_t type);

  std::unique_ptr<Impl> impl_;
};

}  // namespace envring

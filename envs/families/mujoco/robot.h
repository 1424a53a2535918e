// What every MuJoCo env shares: a model, its data, and Gymnasium's way to reset and advance them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "envring/env.hpp"
#include "envs/built_in.h"
#include "envs/families/mujoco/loan.h"
#include "envs/families/mujoco/model.h"
#include "envs/numpy_math.h"

namespace envring::envs {

// Fills an observation from left to right, or only counts its length.
class Observer {
 public:
  explicit Observer(double* out) : out_(out) {}

  void add(double value) {
    if (out_ != nullptr) out_[size_] = value;
    ++size_;
  }
  // All but the first `skip` values.
  void add(std::span<const double> values, size_t skip = 0, double low = -kInfinity,
           double high = kInfinity) {
    for (size_t i = skip; i < values.size(); ++i) add(clip(values[i], low, high));
  }
  size_t size() const { return size_; }

 private:
  double* out_;
  size_t size_ = 0;
};

class Robot {
 public:
  struct Defaults {
    const char* xml_file;
    int frame_skip;
    double reset_noise_scale;
    size_t min_positions;  // how much of qpos the env reads
    uint32_t max_episode_steps = 1000;
  };
  enum class Noise { kUniform, kNormal };

  Robot(const env::Fields& kwargs, const Defaults& defaults);
  Robot(Robot&&) = default;
  Robot& operator=(Robot&&) = default;
  virtual ~Robot() = default;

  env::Spec spec() const;
  void state(env::State& state);
  void parameters(env::Parameters& parameter);
  const void* simulator() const { return data_.get(); }

 protected:
  virtual void observe(Observer& out) const = 0;
  void write_observation(const env::Io& io) const;

  // The usual reset: uniform noise on the positions, and `velocity` noise on the velocities.
  void scatter(const env::Io& io, Noise velocity);
  // The parts of scatter(), for envs that reset differently. clear() leaves the initial qpos and
  // qvel.
  void clear(const env::Io& io);
  void settle(const env::Io& io);

  // Applies the action for frame_skip sub-steps. `contacts` says whether cfrc_ext will be read.
  void simulate(const env::Io& io, bool contacts = false);

#define ENVRING_ARRAY(name, ...) \
  std::span<double> name() const { return model_->offsets.name.behind(data_.get()); }
  ENVRING_MJ_DATA(ENVRING_ARRAY)
#undef ENVRING_ARRAY

  const Model& model() const { return *model_; }
  double dt() const { return model_->timestep() * frame_skip_; }
  double initial_position(size_t i) const { return initial_qpos_[i]; }
  // The index of a body that the model must have.
  size_t body(const std::string& name) const;
  // np.linalg.norm(), for up to a few values.
  double norm(std::span<const double> values) const;

  bool is_finite() const;
  // From one body's position to another's.
  using Vector = std::array<double, 3>;
  Vector offset(size_t to, size_t from) const;

  // For robots that move over the plane.
  using Point = std::array<double, 2>;
  Point root() const { return {qpos()[0], qpos()[1]}; }
  Point velocity_between(const Point& before, const Point& after) const {
    return {(after[0] - before[0]) / dt(), (after[1] - before[1]) / dt()};
  }
  // `with_distance` adds the distance from the origin.
  void report_place(const env::Io& io, const Point& place, bool with_distance = true) const;
  static void report_velocity(const env::Io& io, const Point& velocity);

 private:
  std::shared_ptr<const Model> original_;
  std::shared_ptr<const Model> model_;  // original_, except while the parameters differ
  const Binding* binding_;              // an env with one is never reset or loaded
  std::unique_ptr<void, void (*)(void*)> data_;
  // The last step's number of sub-steps, or zero, and the time, qpos, qvel, act and qacc_warmstart
  // before it. A Python env that loads this state repeats that step to get the whole of mjData.
  std::vector<double> start_;
  std::vector<double> initial_qpos_;
  std::vector<double> initial_qvel_;
  int frame_skip_;
  uint32_t max_episode_steps_;
  double noise_scale_;
  bool fused_dot_;
};

// The kwargs and the reward for staying up that Hopper, Walker2d, Ant and Humanoid share.
class Health {
 public:
  Health(const env::Fields& kwargs, int version, double default_reward)
      : reward_(Scalar::from_kwarg(kwargs, "healthy_reward", default_reward)),
        keeps_integer_(version != 4 && is_integer(kwargs.find("healthy_reward"))),
        terminates_(kwargs.flag("terminate_when_unhealthy", true)),
        version_(version) {}

  bool ends(bool healthy) const { return !healthy && terminates_; }

  // v4 pays on the terminating step too.
  double reward(bool healthy) const {
    const double earned = healthy || (version_ == 4 && terminates_) ? 1 : 0;
    return keeps_integer_ ? (earned * reward_.value) + 0.0 : earned * reward_.value;
  }

  // `plain` says whether Gymnasium's test of health gave a Python bool, and not NumPy's.
  void report(const env::Io& io, const char* key, bool healthy, bool plain) const {
    plain = (plain || version_ == 4) && reward_.type == Scalar::Type::kPython;
    if (keeps_integer_) return io.info(key, static_cast<int64_t>(reward(healthy)), plain);
    io.info(key, reward(healthy), plain);
  }

 private:
  static bool is_integer(const envring_field* field) {
    return field != nullptr && (field->type & ~ENVRING_PLAIN) < ENVRING_FLOAT16;
  }

  Scalar reward_;
  bool keeps_integer_;
  bool terminates_;
  int version_;
};

// How many leading positions the observation leaves out.
inline size_t skipped_positions(const env::Fields& kwargs, size_t count) {
  return kwargs.flag("exclude_current_positions_from_observation", true) ? count : 0;
}

// Registers Name<4> and Name<5> as the envs "Name-v4" and "Name-v5".
// NOLINTBEGIN(bugprone-macro-parentheses): a template's name cannot be in parentheses
#define ENVRING_V4_AND_V5(Name)                                        \
  const BuiltIn k##Name##V4(#Name "-v4", BuiltIn::plugin_of<Name<4>>); \
  const BuiltIn k##Name##V5(#Name "-v5", BuiltIn::plugin_of<Name<5>>)
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace envring::envs

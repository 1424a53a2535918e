// MountainCar-v0 and MountainCarContinuous-v0: rock a weak car out of a valley.
#include <array>

#include "envs/built_in.h"
#include "envs/families/classic/reset_bounds.h"
#include "envs/numpy_math.h"
#include "envs/numpy_scalar.h"

namespace envring::envs {
namespace {

class Valley {
 public:
  void reset(env::Io& io, env::Fields options) {
    const ResetBounds bounds(options, -0.6, -0.4);
    state_ = {io.uniform(bounds.low, bounds.high), 0};
    is_float32_ = is_tuple_ = false;
    observe(io);
  }

  void state(env::State& state) {
    state("state", std::span(state_));
    state("is_float32", is_float32_);
    if (!state.loading() || state.has("is_tuple")) state("is_tuple", is_tuple_);
  }

 protected:
  Valley(const env::Fields& kwargs, double goal)
      : left_(Scalar::from_kwarg(kwargs, "min_position", -1.2)),
        right_(Scalar::from_kwarg(kwargs, "max_position", 0.6)),
        max_speed_(Scalar::from_kwarg(kwargs, "max_speed", 0.07)),
        goal_(Scalar::from_kwarg(kwargs, "goal_position", goal)),
        goal_speed_(Scalar::from_kwarg(kwargs, "goal_velocity", 0)) {}

  env::Space observations() const {
    return env::Space::box<float>({left_.value, -max_speed_.value},
                                  {right_.value, max_speed_.value});
  }

  double steepness() const { return cosine((Scalar{3} * scalar(0)).value); }

  // Returns whether the car is at the goal. With `to_float32`, the new state is rounded to float32.
  bool accelerate(env::Io& io, Scalar gain, bool to_float32) {
    Scalar speed = (scalar(1) + gain).within(-max_speed_, max_speed_);
    const Scalar position = (scalar(0) + speed).within(left_, right_);
    if (position == left_ && speed < Scalar{0}) speed = {0};
    state_ = {position.value, speed.value};
    is_float32_ = to_float32;
    is_tuple_ = !to_float32;
    for (double& value : state_) value = to_float32 ? static_cast<float>(value) : value;
    observe(io);
    return position >= goal_ && speed >= goal_speed_;
  }

 private:
  Scalar scalar(size_t i) const {
    return {state_[i], is_float32_ ? Scalar::Type::kFloat32 : Scalar::Type::kFloat64};
  }

  void observe(env::Io& io) const {
    for (size_t i = 0; i < 2; ++i) io.observation<float>()[i] = static_cast<float>(state_[i]);
  }

  std::array<double, 2> state_{};
  bool is_float32_ = false;
  bool is_tuple_ = false;  // whether the Python env's state would be a tuple; only calls read it
  Scalar left_, right_, max_speed_, goal_, goal_speed_;
};

class MountainCar : public Valley {
 public:
  explicit MountainCar(env::Fields kwargs)
      : Valley(kwargs, 0.5),
        force_(kwargs.number("force", 0.001)),
        gravity_(kwargs.number("gravity", 0.0025)) {}

  env::Spec spec() const { return {observations(), env::Space::discrete(3), 200}; }

  void step(env::Io& io) {
    const double gain = (static_cast<double>(io.choice() - 1) * force_) + (steepness() * -gravity_);
    io.finish(-1, accelerate(io, {gain}, false));
  }

  void parameters(env::Parameters& parameter) { parameter("gravity", gravity_); }

 private:
  double force_, gravity_;
};

class MountainCarContinuous : public Valley {
 public:
  explicit MountainCarContinuous(env::Fields kwargs)
      : Valley(kwargs, 0.45),
        least_(Scalar::from_kwarg(kwargs, "min_action", -1.0)),
        most_(Scalar::from_kwarg(kwargs, "max_action", 1.0)),
        power_(Scalar::from_kwarg(kwargs, "power", 0.0015)) {}

  env::Spec spec() const {
    return {observations(), env::Space::box<float>({least_.value}, {most_.value}), 999};
  }

  void step(env::Io& io) {
    const Scalar action{io.action(0),
                        io.action_is_float32() ? Scalar::Type::kFloat32 : Scalar::Type::kFloat64};
    const Scalar gain = (action.within(least_, most_) * power_) - Scalar{0.0025 * steepness()};
    const bool arrived = accelerate(io, gain, true);
    io.finish((arrived ? 100 : 0) - (pow2(action.value) * 0.1), arrived);
  }

  void parameters(env::Parameters& parameter) { parameter("power", power_.value); }

 private:
  Scalar least_, most_, power_;
};

ENVRING_BUILT_IN(MountainCar, 0);
ENVRING_BUILT_IN(MountainCarContinuous, 0);

}  // namespace
}  // namespace envring::envs
